"""Pairs of images, each with a statement that is true or false of the two."""

import re
from collections.abc import Sequence
from pathlib import Path

from vlmprune.core.errors import UserError
from vlmprune.data.items import Item, Question, Source, image_file, plain_name
from vlmprune.data.questions import Cells, cell_text, whole_number

IDENTIFIER = re.compile(r"(?P<set>[a-z]+\d?-\d+)-\d-(?P<sentence>\d+)")  # NLVR2's: split, set, pair and sentence
TRUTHS = {"true": "true", "yes": "true", 1: "true", "false": "false", "no": "false", 0: "false"}


def gather_pairs(path: Path, rows: Sequence[Cells]) -> Source:
    """An item for each row. A side is a reader, or a file name relative to `path`."""
    items = []
    for index, row in enumerate(rows):
        where, name = f"{path}, entry {index + 1}", cell_text(row.get("id"))
        sides = []
        for side in ("left", "right"):
            cell = row.get(side)
            if not callable(cell) and not (isinstance(cell, str) and cell.strip()):
                raise UserError(f"{where} names no {side} image. Give every entry both images.")
            sides.append(cell if callable(cell) else image_file(path.parent, cell)[1])
        if not (statement := cell_text(row.get("statement"))):
            raise UserError(f"{where} has no statement. Add it, or remove the entry.")
        found = IDENTIFIER.fullmatch(name.lower())
        key = f"{found['set']}-{found['sentence']}" if found else ""
        question = Question(statement, _truth(cell_text(row.get("label")), where), key=key)
        items.append(Item(name or f"{path.name}#{index}", sides[0], questions=(question,), read_right=sides[1]))
    return Source(path.name, items)


def _truth(label: str, where: str) -> tuple[str, ...]:
    if not label:
        return ()
    number = whole_number(label)
    if not (truth := TRUTHS.get(plain_name(label) if number is None else number)):
        raise UserError(f"{where} has the label '{label[:40]}'. Write true or false, 1 or 0, or yes or no.")
    return (truth,)
