"""Images with their labels, captions or questions, in the one form that all sources are read into."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path, PureWindowsPath

from PIL import Image, UnidentifiedImageError

from vlmprune.core.errors import UserError


@dataclass(frozen=True, slots=True)
class Question:
    text: str
    answers: tuple[str, ...] = ()  # what people answered, or the text of the right choice
    choices: tuple[str, ...] = ()
    right: int | None = None  # among the choices
    hint: str = ""
    has_lecture: bool = False  # this and the next four only sort questions into categories
    subject: str = ""
    grade: int | None = None
    answer_type: str = ""
    category: str = ""
    key: str = ""  # its id, or that of its group in MME, MMBench and NLVR2
    ocr: tuple[str, ...] = ()  # the words found in its image, which TextVQA shows


def no_image() -> bytes:
    """The reader of a question that comes without an image."""
    raise ValueError("the entry names none")


def image_file(folder: Path, name: str) -> tuple[str, Callable[[], bytes]]:
    """A listed file's name with forward slashes, and its reader."""
    name = PureWindowsPath(name.strip()).as_posix()
    return name, partial(_read_file, folder, name)  # a Path for each would take several times the memory


def _read_file(folder: Path, name: str) -> bytes:
    return (folder / name).read_bytes()


@dataclass(frozen=True, slots=True)
class Item:
    id: str
    read: Callable[[], bytes]  # the encoded image
    label: int | None = None
    captions: tuple[str, ...] = ()
    questions: tuple[Question, ...] = ()
    read_right: Callable[[], bytes] | None = None  # of a pair, whose statements are its questions; `read` is the left

    @property
    def has_image(self) -> bool:
        return self.read is not no_image

    @property
    def sides(self) -> list["Item"]:
        """An item for each of its images: none, one, or the left and the right."""
        if self.read_right is None:
            return [self] * self.has_image
        return [Item(f"{self.id} (left)", self.read), Item(f"{self.id} (right)", self.read_right)]


@dataclass(frozen=True)
class Source:
    name: str  # never a local path
    items: Sequence[Item]
    classes: Sequence[str] | None = None
    answers: Sequence[str] | None = None  # a list for models that rank
    submission_ids: Sequence[int] | None = None  # every question that its evaluation server expects

    @cached_property
    def labelled(self) -> bool:
        return any(item.label is not None for item in self.items)

    @cached_property
    def captioned(self) -> bool:
        return any(item.captions for item in self.items)

    @cached_property
    def questioned(self) -> bool:
        return any(item.questions for item in self.items)

    @property
    def unit(self) -> str:
        """What `size` counts."""
        return "questions" if self.questioned else "images"

    @property
    def size(self) -> int:
        return sum(len(item.questions) for item in self.items) or len(self.items)

    @property
    def classes_are_named(self) -> bool:
        """Numbers and WordNet ids tell classes apart, but make no prompt."""
        return self.classes is not None and not all(re.fullmatch(r"n?\d+", name) for name in self.classes)

    def labels(self) -> list[int]:
        self._require("label", [item for item in self.items if item.label is None])
        return [item.label for item in self.items if item.label is not None]

    def captions(self) -> list[tuple[str, ...]]:
        self._require("caption", [item for item in self.items if not item.captions])
        return [item.captions for item in self.items]

    def questions(self) -> list[tuple[Question, ...]]:
        self._require("question", [item for item in self.items if not item.questions])
        return [item.questions for item in self.items]

    def answered(self) -> list[Question]:
        """All questions in order, each of which must have an answer."""
        questions = [question for questions in self.questions() for question in questions]
        self._require("answer", [item for item in self.items if not all(q.answers for q in item.questions)])
        return questions

    def with_images(self) -> "Source":
        """Only the items that have one."""
        return replace(self, items=[item for item in self.items if item.has_image])

    def without_questions(self) -> "Source":
        """For a task that asks none, so that `size` counts its images."""
        return replace(self, items=[replace(item, questions=()) for item in self.items]) if self.questioned else self

    def with_classes(self, names: Sequence[str], origin: object) -> "Source":
        """The same items, with `names` for their classes in order. Its own names, in any order, change nothing."""
        if self.classes is not None and sorted(map(plain_name, names)) == sorted(map(plain_name, self.classes)):
            return self
        if self.classes is not None and len(names) != len(self.classes):
            raise UserError(
                f"{origin} gives {len(names)} class names, but {self.name} has {len(self.classes)} classes. "
                f"Give one name per line and nothing else, in the order {', '.join(self.classes[:3])}, ..."
            )
        if (highest := max(self.labels())) >= len(names):
            raise UserError(
                f"{origin} gives {len(names)} class names, but {self.name} has the label {highest}. "
                "Labels count from 0."
            )
        return replace(self, classes=list(names))

    def with_present_classes(self) -> "Source":
        """The same items, among only the classes that occur."""
        assert self.classes is not None
        rank = {label: index for index, label in enumerate(sorted(set(self.labels())))}
        items = [replace(item, label=rank[label]) for item, label in zip(self.items, self.labels(), strict=True)]
        return replace(self, items=items, classes=[self.classes[label] for label in rank])

    def with_captions_joined(self) -> "Source":
        """Where each item has one caption, items with the same image become one."""
        if any(len(captions) > 1 for captions in self.captions()):
            return self
        items: dict[bytes, Item] = {}
        for item in self.items:
            with naming(item):
                key = hashlib.sha256(item.read()).digest()
            items[key] = replace(items[key], captions=items[key].captions + item.captions) if key in items else item
        return replace(self, items=list(items.values()))

    def sample(self, count: int | None, seed: int = 0) -> "Source":
        """A random subset in the source's order. A smaller draw with the same seed lies within a larger one."""
        return replace(self, items=[self.items[index] for index in sorted(shuffled(len(self.items), seed)[:count])])

    def sample_questions(self, count: int | None, seed: int = 0) -> "Source":
        """The same for `count` questions. They are drawn image by image, so that few images need encoding."""
        left, kept = count or self.size, {}
        for index in shuffled(len(self.items), seed):
            if questions := self.items[index].questions[:left]:
                kept[index] = replace(self.items[index], questions=questions)
                left -= len(questions)
        return replace(self, items=[kept[index] for index in sorted(kept)])

    def sample_groups(
        self, count: int | None, group: Callable[[Item, Question], Hashable]
    ) -> tuple["Source", list[int]]:
        """Whole groups, until there are `count` questions or more; and each question's group, numbered from 0."""
        sizes = list(Counter(group(item, question) for item in self.items for question in item.questions).items())
        left, numbers = count or self.size, dict[Hashable, int]()
        for name, size in (sizes[index] for index in shuffled(len(sizes), 0)):
            if left > 0:
                numbers[name], left = len(numbers), left - size
        items = [replace(i, questions=tuple(q for q in i.questions if group(i, q) in numbers)) for i in self.items]
        kept = replace(self, items=[item for item in items if item.questions])
        return kept, [numbers[group(item, question)] for item in kept.items for question in item.questions]

    def _require(self, what: str, lacking: list[Item]) -> None:
        if len(lacking) == len(self.items):
            remedy = "Put the images in class subfolders, or add" if what == "label" else "Add"
            column = f"an '{what}'" if what == "answer" else f"a '{what}'"
            raise UserError(f"{self.name} has no {what}s. {remedy} {column} column to its table or metadata.csv.")
        if lacking:
            things = "entries" if self.questioned else "images"
            raise UserError(
                f"{self.name}: {len(lacking)} {things} have no {what}, such as {lacking[0].id}. Add theirs."
            )


@contextmanager
def naming(item: Item) -> Iterator[None]:
    """Say which image could not be read."""
    try:
        yield
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        reason = "it is not in an image format" if isinstance(error, UnidentifiedImageError) else error
        raise UserError(f"Cannot read the image {item.id}: {reason}. Replace or remove it.") from error


def plain_name(name: str) -> str:
    """What spellings of one class, such as "Sea_lion" and "sea lion.", have in common."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").casefold().rstrip(".").split())


def shuffled(count: int, seed: int) -> list[int]:
    """A permutation that is the same on every platform and library version."""
    return sorted(range(count), key=lambda index: hashlib.sha256(f"{seed}:{index}".encode()).digest())


def number_labels(values: Sequence[object], where: object) -> tuple[list[int | None], list[str] | None]:
    """Class indices and, if the labels are words, the classes in sorted order."""
    texts = ["" if value is None else str(value).strip() for value in values]
    distinct = set(texts) - {""}
    words = {text for text in distinct if not re.fullmatch(r"(-1|\d{1,9})(\.0*)?([eE]\+?0\d)?", text)}
    if not words:
        return [int(float(text)) if text and float(text) >= 0 else None for text in texts], None  # -1: unlabelled
    if len(words) <= min(2, len(distinct) / 2):  # such as n/a; taken for a class, it would renumber the others
        raise UserError(f"{where}: the labels are numbers, except for '{min(words)}'. Correct or remove that one.")
    spelling = {plain_name(text): text for text in sorted(distinct)}
    index = {key: position for position, key in enumerate(sorted(spelling))}
    return [index[plain_name(text)] if text else None for text in texts], [spelling[key] for key in index]
