"""Items listed in a table: Parquet, CSV or JSON Lines."""

import csv
import io
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from vlmprune.core.errors import UserError
from vlmprune.core.files import read_text
from vlmprune.core.progress import say
from vlmprune.data.columns import IMAGE_ROLES, find_columns, is_header
from vlmprune.data.items import Item, Source, image_file, no_image, number_labels
from vlmprune.data.pairs import gather_pairs
from vlmprune.data.questions import read_questions

Row = dict[str, Any]


def read_table(path: Path) -> Source:
    return READERS[path.suffix.lower()](path)


def read_parquet(*paths: Path) -> Source:
    """Labels, captions and questions are read now. Image bytes stay in the file until they are used."""
    import pyarrow
    import pyarrow.parquet

    @lru_cache(maxsize=4)
    def images(path: Path, column: str, group: int) -> Any:
        return pyarrow.parquet.ParquetFile(path).read_row_group(group, [column]).column(0)

    def read(path: Path, column: str, group: int, index: int) -> bytes:
        cell = images(path, column, group)[index].as_py()
        cell = (cell.get("bytes") or cell.get("path")) if isinstance(cell, dict) else cell
        if not isinstance(cell, bytes | str):
            raise ValueError(f"its '{column}' cell holds neither an image nor a file name")
        return cell if isinstance(cell, bytes) else (path.parent / cell).read_bytes()

    def image_cells(path: Path, file: Any, column: str, group: int, optional: bool) -> list[Any]:
        """File names, or readers of embedded images. Where an image is optional, None stands for a missing one."""
        kind = file.schema_arrow.field(column).type
        if "string" in str(kind).partition("<")[0]:
            return file.read_row_group(group, [column]).column(0).to_pylist()
        present = [True] * file.metadata.row_group(group).num_rows
        if optional:  # the path tells as much as the bytes, and is far shorter
            part = f"{column}.path" if pyarrow.types.is_struct(kind) and "path" in kind.names else column
            present = file.read_row_group(group, [part]).column(0).is_valid().to_pylist()
        return [partial(read, path, column, group, index) if has else None for index, has in enumerate(present)]

    rows: list[Row] = []
    names = None
    for path in paths:
        try:
            file = pyarrow.parquet.ParquetFile(path)
        except pyarrow.ArrowException as error:
            raise UserError(f"{path} is not a readable Parquet file: {error}") from error
        columns = find_columns(file.schema_arrow.names, path)
        pictured = {role: columns.pop(role) for role in IMAGE_ROLES if role in columns}
        for group in range(file.num_row_groups):
            table = file.read_row_group(group, list(columns.values()))
            cells = {role: table[column].to_pylist() for role, column in columns.items()}
            for role, column in pictured.items():
                cells[role] = image_cells(path, file, column, group, optional="question" in columns)
            rows += [dict(zip(cells, values, strict=True)) for values in zip(*cells.values(), strict=True)]
        info = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}")).get("info", {})
        names = info.get("features", {}).get(columns.get("label"), {}).get("names")
    # Of a pair's truth, and of folders 0, 1, 10, 2, the name is the label, and not its position.
    if names and ("left" in pictured or all(map(str.isdecimal, names))):
        numbers = dict(enumerate(names))
        rows, names = [row | {"label": numbers.get(row["label"])} for row in rows], None
    source = gather(paths[0], rows)
    return source.with_classes(names, paths[0]) if names and source.labelled else source


def read_csv(path: Path) -> Source:
    """The header is the first line that names an image column, or question and answer; it also tells the separator."""
    lines = io.StringIO(read_text(path)).readlines()
    headers = (
        (start, separator)
        for start, line in enumerate(lines[:50])
        for separator in sorted(",;\t|", key=line.count, reverse=True)
        if is_header(line.split(separator))
        and (separator in line or not any(other in later for later in lines[start:50] for other in ",;\t|"))
    )
    first = next((index for index, line in enumerate(lines) if line.strip()), 0)
    start, separator = next(headers, (first, ","))
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        header = next(reader, [])
        columns = find_columns(header, path)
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
            rows.append({role: record[key] for role, key in find_columns(record, f"{path}, line {number}").items()})
    return gather(path, rows)


def gather(path: Path, rows: Sequence[Row]) -> Source:
    """Make items of rows. An image is a reader, or a file name relative to `path`; rows for one image are joined."""
    if not rows:
        raise UserError(f"{path} lists no images or questions.")
    if any("left" in row for row in rows):
        return gather_pairs(path, rows)
    labels, classes = number_labels([row.get("label") for row in rows], path)
    items: dict[object, Item] = {}
    for index, (row, label, questions) in enumerate(zip(rows, labels, read_questions(rows, path), strict=True)):
        image = row["image"].strip() if isinstance(row.get("image"), str) else row.get("image")
        name = str(row.get("id") or f"{path.name}#{index}")
        key: object = index
        if callable(image):
            key = index if row.get("image_id") in (None, "") else ("image_id", str(row["image_id"]))
        elif image and isinstance(image, str):
            name, image = image_file(path.parent, image)
            key = name
        elif questions and image in (None, ""):
            image = no_image
        else:
            raise UserError(f"{path}: entry {index + 1} names no image file.")
        known = items.get(key) or Item(name, image, label)
        if known.label != label:
            raise UserError(f"{path} gives {known.id} two different labels. Keep one.")
        captions = known.captions + _captions(row.get("caption"))
        items[key] = replace(known, captions=captions, questions=known.questions + questions)
    if not any(item.has_image for item in items.values()):
        say(f"Note: {path} names no image in a column 'image' or 'file_name', so its questions come without images.")
    return Source(path.name, list(items.values()), classes)


def _captions(cell: object) -> tuple[str, ...]:
    texts = cell if isinstance(cell, list) else [cell]
    return tuple(str(text).strip() for text in texts if text is not None and str(text).strip())


READERS: dict[str, Callable[[Path], Source]] = {
    ".parquet": read_parquet,
    ".csv": read_csv,
    ".tsv": read_csv,
    ".jsonl": read_json_lines,
}
