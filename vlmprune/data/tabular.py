"""Items listed in a table: Parquet, CSV or JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path, PureWindowsPath
from typing import Any

from vlmprune.core.errors import UserError
from vlmprune.core.files import read_text
from vlmprune.data.items import Item, Source, number_labels

ROLES = {  # the names that a column may have, the preferred one first
    "image": ("image", "file_name", "filename", "img", "jpg", "png", "webp", "image_path", "filepath", "path"),
    "label": ("label", "fine_label", "cls", "class"),
    "caption": ("captions", "caption", "text", "txt"),
    "id": ("id",),
}
Row = dict[str, Any]


def read_table(path: Path) -> Source:
    return READERS[path.suffix.lower()](path)


def read_parquet(*paths: Path) -> Source:
    """Labels and captions are read now. Image bytes stay in the file until they are used."""
    import pyarrow
    import pyarrow.parquet

    @lru_cache(maxsize=2)
    def images(path: Path, column: str, group: int) -> Any:
        return pyarrow.parquet.ParquetFile(path).read_row_group(group, [column]).column(0)

    def read(path: Path, column: str, group: int, index: int) -> bytes:
        cell = images(path, column, group)[index].as_py()
        cell = (cell.get("bytes") or cell.get("path")) if isinstance(cell, dict) else cell
        if not isinstance(cell, bytes | str):
            raise ValueError(f"its '{column}' cell holds neither an image nor a file name")
        return cell if isinstance(cell, bytes) else (path.parent / cell).read_bytes()

    rows: list[Row] = []
    names = None
    for path in paths:
        try:
            file = pyarrow.parquet.ParquetFile(path)
        except pyarrow.ArrowException as error:
            raise UserError(f"{path} is not a readable Parquet file: {error}") from error
        columns = _columns(file.schema_arrow.names, path)
        image = columns.pop("image")
        by_name = "string" in str(file.schema_arrow.field(image).type).partition("<")[0]
        for group in range(file.num_row_groups):
            table = file.read_row_group(group, [*columns.values(), *[image] * by_name])
            cells = {role: table[column].to_pylist() for role, column in columns.items()}
            for index in range(file.metadata.row_group(group).num_rows):
                row = {role: values[index] for role, values in cells.items()}
                row["image"] = table[image][index].as_py() if by_name else partial(read, path, image, group, index)
                rows.append(row)
        info = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}")).get("info", {})
        names = info.get("features", {}).get(columns.get("label"), {}).get("names")
    if names and all(map(str.isdecimal, names)):  # folders 0, 1, 10, 2: the name is the label, not its position
        numbers = dict(enumerate(names))
        rows, names = [row | {"label": numbers.get(row["label"])} for row in rows], None
    source = gather(paths[0], rows)
    return source.with_classes(names, paths[0]) if names and source.labelled else source


def read_csv(path: Path) -> Source:
    """The header is the first line that names an image column; it also tells the separator."""
    lines = io.StringIO(read_text(path)).readlines()
    headers = (
        (start, separator)
        for start, line in enumerate(lines[:50])
        for separator in sorted(",;\t|", key=line.count, reverse=True)
        if any(_plain(name) in ROLES["image"] for name in line.split(separator))
        and (separator in line or not any(other in later for later in lines[start:50] for other in ",;\t|"))
    )
    first = next((index for index, line in enumerate(lines) if line.strip()), 0)
    start, separator = next(headers, (first, ","))
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        header = next(reader, [])
        columns = _columns(header, path)
        rows = []
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise csv.Error(f"it has more cells than the header. Put text that holds '{separator}' in quotes")
            if any(cell.strip() for cell in cells) and cells != header:
                named = dict(zip(header, cells, strict=False))
                rows.append({role: named.get(column) for role, column in columns.items()})
    except csv.Error as error:
        raise UserError(f"{path}, line {start + reader.line_num}: {error}.") from error
    return gather(path, rows)


def read_json_lines(path: Path) -> Source:
    rows = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            try:
                record = json.loads(line)
            except json.JSONDecodeError:
                record = None
            if not isinstance(record, dict):
                raise UserError(f"{path}, line {number} is not a JSON object. Write one whole object per line.")
            rows.append({role: record[key] for role, key in _columns(record, f"{path}, line {number}").items()})
    return gather(path, rows)


def gather(path: Path, rows: Sequence[Row]) -> Source:
    """Make items of rows. An image is a reader, or a file name relative to `path`; rows for one file are joined."""
    if not rows:
        raise UserError(f"{path} lists no images.")
    labels, classes = number_labels([row.get("label") for row in rows], path)
    items: dict[object, Item] = {}
    for index, (row, label) in enumerate(zip(rows, labels, strict=True)):
        image, captions = row["image"], _captions(row.get("caption"))
        if callable(image):
            items[index] = Item(str(row.get("id") or f"{path.name}#{index}"), image, label, captions)
            continue
        if not isinstance(image, str) or not image.strip():
            raise UserError(f"{path}: entry {index + 1} names no image file.")
        name = PureWindowsPath(image.strip()).as_posix()
        known = items.get(name) or Item(name, (path.parent / name).read_bytes, label)
        if known.label != label:
            raise UserError(f"{path} gives {name} two different labels. Keep one.")
        items[name] = replace(known, captions=known.captions + captions)
    return Source(path.name, list(items.values()), classes)


def _captions(cell: object) -> tuple[str, ...]:
    texts = cell if isinstance(cell, list) else [cell]
    return tuple(str(text).strip() for text in texts if text is not None and str(text).strip())


def _plain(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().strip('"').strip().lower())


def _columns(names: Iterable[str], where: object) -> dict[str, str]:
    """The column that plays each role."""
    names = list(names)
    found = {}
    for role, choices in ROLES.items():
        for choice in reversed(choices):
            matches = [name for name in names if _plain(name) == choice]
            if len(matches) > 1:
                raise UserError(f"{where} has {len(matches)} columns named '{choice}'. Keep one.")
            if matches:
                found[role] = matches[0]
    if "image" not in found:
        raise UserError(f"{where} has no column named 'image' or 'file_name'. It has: {', '.join(names)[:200]}.")
    return found


READERS: dict[str, Callable[[Path], Source]] = {
    ".parquet": read_parquet,
    ".csv": read_csv,
    ".tsv": read_csv,
    ".jsonl": read_json_lines,
}
