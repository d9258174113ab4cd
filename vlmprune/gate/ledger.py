"""A short digest of every committed row and figure, with the row's value, as they were last accepted."""

import json
from collections.abc import Iterator
from pathlib import Path

from vlmprune.core.digest import digest, digest_files
from vlmprune.core.files import read_text, write_text
from vlmprune.core.records import read_rows

LEDGER = Path("results", "gate", "ledger.json")
NAMING = ("paper_table", "model", "method", "variant", "sparsity", "ratio", "seed", "task", "dataset", "metric")
NAMING_TOO = ("figure", "series", "at", "tower", "block", "layer", "statistic")
WHOLE = "file"  # the one entry of a file that has no rows
Entries = dict[str, tuple[str, str]]  # by the digest of all of a row but its value: that value, and the row's name


def _files(root: Path) -> dict[str, Entries]:
    paths = [*root.glob("results/**/*.csv"), *root.glob("results/reported/*.yaml"), *root.glob("tables/*.png")]
    return {path.relative_to(root).as_posix(): _entries(path) for path in sorted(paths)}


def _entries(path: Path) -> Entries:
    if path.suffix != ".csv":
        content = digest_files([path]) if path.suffix == ".png" else digest(read_text(path))
        return {WHOLE: (content[:12], "its digest")}
    entries: Entries = {}
    for number, row in enumerate(read_rows(path), start=1):
        key = digest({column: text for column, text in row.items() if text and column != "value"})[:8]
        while key in entries:
            key += "+"
        about = ", ".join(f"{column} {row[column]}" for column in NAMING + NAMING_TOO if row.get(column))
        entries[key] = row.get("value", ""), f"row {number} ({about})"
    return entries


def changes(root: Path) -> Iterator[str]:
    accepted, found = json.loads(read_text(root / LEDGER)), _files(root)
    yield from (f"{name} is gone" for name in sorted(accepted.keys() - found.keys()))
    for name, entries in found.items():
        if name not in accepted:
            yield f"{name} is new"
            continue
        gone = [value for key, value in accepted[name].items() if key not in entries]
        new = [key for key in entries if key not in accepted[name]]
        were = dict(zip(new, gone, strict=True)) if len(new) == len(gone) else {}  # both are in the order of the rows
        for key, (value, row) in entries.items():
            before = accepted[name].get(key, were.get(key))
            if before is None:
                yield f"{name}: {row} is new or changed" + f", with the value {value}" * bool(value)
            elif before != value:
                yield f"{name}: {row} is {value}, but {before} was accepted"
            elif key in were:
                yield f"{name}: {row} has changed" + " in another column than its value" * bool(value)
        if len(gone) > len(new):
            yield f"{name}: {len(gone) - len(new)} accepted rows are gone"


def accept(root: Path) -> None:
    ledger = {name: {key: value for key, (value, _) in entries.items()} for name, entries in _files(root).items()}
    write_text(root / LEDGER, json.dumps(ledger, indent=0, separators=(",", ":")) + "\n")
