"""Questions: from the cells of a table, or made by rule from labelled images."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from string import ascii_uppercase as LETTERS
from typing import Any

import yaml

from vlmprune.core.errors import UserError
from vlmprune.data.columns import QUESTION_ROLES
from vlmprune.data.items import Question, Source, plain_name, shuffled

Cells = Mapping[str, Any]


def read_questions(rows: Sequence[Cells], where: object) -> list[tuple[Question, ...]]:
    """Each row's questions. A row holds one, or parallel lists of several."""
    entries, questions = [], []
    for index, row in enumerate(rows):
        try:
            for cells in _separate(row):
                questions.append(_question(cells))
                entries.append((index, cells.get("answer")))
        except ValueError as error:
            raise UserError(f"{where}, entry {index + 1}: {error}.") from error
    chosen = [at for at, question in enumerate(questions) if question.choices and question.answers]
    rights = _right_choices([(*entries[at], questions[at].choices) for at in chosen], where)
    for at, right in zip(chosen, rights, strict=True):
        questions[at] = replace(questions[at], right=right, answers=(questions[at].choices[right],))
    by_row: list[tuple[Question, ...]] = [()] * len(rows)
    for (index, _), question in zip(entries, questions, strict=True):
        by_row[index] += (question,)
    return by_row


def ask_for_class(source: Source, text: str, choices: int = 4) -> Source:
    """One question an image: its class, among any other `choices` drawn by seed. It takes each place in turn."""
    assert source.classes is not None
    items = []
    for index, (item, label) in enumerate(zip(source.items, source.labels(), strict=True)):
        name = source.classes[label]
        question = Question(text, (name,))
        if choices:
            drawn = (source.classes[other] for other in shuffled(len(source.classes), seed=index))
            names = [other for other in dict.fromkeys(drawn) if other != name][: choices - 1]
            names.insert(index % choices, name)
            question = replace(question, choices=tuple(names), right=index % choices)
        items.append(replace(item, label=None, questions=(question,)))
    return Source(source.name, items)


def _separate(row: Cells) -> list[Cells]:
    texts = row.get("question")
    if not isinstance(texts, list):
        if not cell_text(texts) and cell_text(row.get("answer")):
            raise ValueError("it has an answer but no question. Add the question, or remove the entry")
        return [row] if cell_text(texts) else []
    lists = {role: cell for role, cell in row.items() if role in QUESTION_ROLES and isinstance(cell, list)}
    lists.pop("ocr", None)  # the image's, for all its questions
    if len(lists.get("category", texts)) != len(texts):  # the image's own tags, as in COCO
        lists["category"] = [None] * len(texts)
    for role, cell in lists.items():
        if len(cell) != len(texts):
            raise ValueError(f"it has {len(texts)} questions, but {len(cell)} under '{role}'. Give one for each")
    return [{**row, **{role: cell[at] for role, cell in lists.items()}} for at in range(len(texts))]


def _question(cells: Cells) -> Question:
    choices = _list(cells.get("choices")) or [
        cell_text(cells[letter]) for letter in takewhile(cells.__contains__, LETTERS)
    ]
    while choices and not choices[-1]:
        choices.pop()
    if "" in choices:
        raise ValueError(f"its choice number {choices.index('') + 1} is empty. Fill it, or move the later ones up")
    if len(choices) == 1 or len(choices) > len(LETTERS):
        raise ValueError(
            f"a question takes 2 to 26 choices, not {str(choices)[:80]}. Write them as: red | green | blue"
        )
    answers = [cell_text(cells.get("answer"))] if choices else _list(cells.get("answer"))
    return Question(
        cell_text(cells["question"]),
        tuple(filter(None, answers)),
        tuple(choices),
        hint=cell_text(cells.get("hint")),
        has_lecture=bool(cell_text(cells.get("lecture"))),
        subject=plain_name(cell_text(cells.get("subject"))),
        grade=whole_number(cell_text(cells.get("grade")).lower().removeprefix("grade")),
        key=cell_text(cells.get("key")),
        ocr=tuple(_list(cells.get("ocr"))),
        category=plain_name(cell_text(cells.get("category"))),
        answer_type=plain_name(cell_text(cells.get("answer_type"))),
    )


def cell_text(cell: object) -> str:
    if isinstance(cell, float):  # pandas turns whole numbers into floats, and gaps into NaN
        cell = int(cell) if cell.is_integer() else None if cell != cell else cell
    return "" if cell is None else unicodedata.normalize("NFC", str(cell)).strip()


def whole_number(text: str) -> int | None:
    try:
        return int(float(text)) if float(text).is_integer() else None
    except ValueError:
        return None


def _list(cell: object) -> list[str]:
    """A list, which a CSV cell spells as `["a", "b"]` or `a | b`. VQAv2 wraps each answer in a record."""
    entries = cell
    if not isinstance(cell, list | dict):
        text = cell_text(cell)
        try:
            entries = yaml.load(text, yaml.BaseLoader) if text.startswith("[") else text.split("|") if text else []
        except (yaml.YAMLError, RecursionError):
            entries = None
    if isinstance(entries, list):
        entries = [entry.get("answer", entry) if isinstance(entry, dict) else entry for entry in entries]
    if not isinstance(entries, list) or any(isinstance(entry, list | dict) for entry in entries):
        raise ValueError(f'{str(cell)[:80]} is not a list of texts. Write it as: ["red", "green"]')
    return [cell_text(entry) for entry in entries]


def _by_number(answer: str, choices: Sequence[str]) -> int | None:
    number = whole_number(answer)
    return number if number in range(len(choices)) else None


def _by_letter(answer: str, choices: Sequence[str]) -> int | None:
    return _by_text(answer.strip("()."), LETTERS[: len(choices)])


def _by_text(answer: str, choices: Sequence[str]) -> int | None:
    """Choices may differ in letter case alone, so an exact match comes first."""
    exact = [at for at, choice in enumerate(choices) if choice == answer]
    return next(iter(exact or [at for at, choice in enumerate(choices) if choice.lower() == answer.lower()]), None)


_READINGS: dict[str, Callable[[str, Sequence[str]], int | None]] = {
    "numbers from 0": _by_number,
    "letters": _by_letter,
    "the text of a choice": _by_text,
}


def _right_choices(entries: Sequence[tuple[int, object, Sequence[str]]], where: object) -> list[int]:
    """The answers of one table are all numbers, all letters or all texts: whichever fits every entry."""
    readings = {
        name: [read(cell_text(cell), choices) for _, cell, choices in entries] for name, read in _READINGS.items()
    }
    fitting = {name: [at for at in rights if at is not None] for name, rights in readings.items() if None not in rights}
    if not fitting:
        name = min(readings, key=lambda name: readings[name].count(None))
        index, cell, choices = entries[readings[name].index(None)]
        raise UserError(
            f"{where}, entry {index + 1}: the answer '{cell_text(cell)}' is none of its {len(choices)} choices. "
            "Give all answers as letters, all as numbers from 0, or all as the text of a choice."
        )
    first, *others = fitting.values()
    if any(other != first for other in others):
        remedy = "numbers from 0" if "letters" in fitting else "letters"
        raise UserError(f"{where}: the answers could be {' or '.join(fitting)}. Give them as {remedy}.")
    return first
