"""Which column of a table plays which role."""

import re
from collections.abc import Collection, Iterable
from string import ascii_uppercase as LETTERS

from vlmprune.core.errors import UserError

Roles = dict[str, tuple[str, ...]]  # the names that a column may have, the preferred one first

ROLES: Roles = {
    "image": ("image", "file_name", "filename", "img", "jpg", "png", "webp", "image_path", "filepath", "path"),
    "label": ("label", "fine_label", "cls", "class"),
    "caption": ("captions", "caption", "text", "txt"),
    "id": ("id",),
}
QUESTION_ROLES: Roles = {
    "question": ("questions", "question"),
    "answer": ("answers", "answer"),
    "choices": ("choices", "options"),
    "hint": ("hint", "context"),
    "lecture": ("lecture",),
    "subject": ("subject",),
    "grade": ("grade",),
    "answer_type": ("answer_types", "answer_type"),
    "category": ("categories", "category"),
    "key": ("question_id", "index"),
    "ocr": ("ocr_tokens",),
    "image_id": ("image_id",),
} | {letter: tuple(f"{stem}{letter.lower()}" for stem in ("", "option_", "choice_")) for letter in LETTERS}
PAIR_ROLES: Roles = {
    "statement": ("sentence", "statement", "caption", "text"),
    "label": ("label", "answer"),
    "id": ("identifier", "id"),
}
SIDES = [  # named together, since image1 is the right one beside image0 and the left one beside image2
    ("left", "right"),
    ("left_image", "right_image"),
    ("image_left", "image_right"),
    *((f"{stem}{n}", f"{stem}{n + 1}") for stem in ("image", "image_", "img") for n in (0, 1)),
]
IMAGE_ROLES = ("image", "left", "right")


def find_columns(names: Iterable[str], where: object) -> dict[str, str]:
    """The column that plays each role."""
    if not (names := list(names)):
        raise UserError(f"{where} is empty. Name the columns, and list the images or questions.")
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(_plain(name), []).append(name)
    found = {}
    for role, choices in _roles(spellings).items():
        for choice in reversed(choices):
            matches = spellings.get(choice, [])
            if len(matches) > 1:
                raise UserError(f"{where} has {len(matches)} columns named '{choice}'. Keep one.")
            if matches:
                found[role] = matches[0]
    has = f"It has: {', '.join(names)[:200]}."
    if found.keys().isdisjoint([*IMAGE_ROLES, "question"]):
        raise UserError(f"{where} has no column named 'image' or 'file_name'. {has} Pairs need 'left' and 'right'.")
    if "left" in found and "statement" not in found:
        raise UserError(f"{where} has pairs of images, but no column named 'sentence' or 'statement'. {has}")
    return found


def is_header(cells: Iterable[str]) -> bool:
    """Whether they name an image column, a pair of them, or question and answer."""
    names = set(map(_plain, cells))
    roles = {role for role, choices in _roles(names).items() if names.intersection(choices)}
    return not roles.isdisjoint(IMAGE_ROLES) or roles >= {"question", "answer"}


def _roles(names: Collection[str]) -> Roles:
    """Those of the kind of table that has these columns. Beside an image, left and right may be a box's edges."""
    if any(name in names for name in QUESTION_ROLES["question"]):
        return ROLES | QUESTION_ROLES
    if not any(name in names for name in ROLES["image"]):
        for left, right in SIDES:
            if left in names and right in names:
                return {"left": (left,), "right": (right,)} | PAIR_ROLES
    return ROLES


def _plain(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().strip('"').strip().lower())
