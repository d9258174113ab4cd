"""From what the user names to items: a file, a folder, or a dataset on disk or on the hub."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from importlib.metadata import distribution
from pathlib import Path

from vlmprune.core.definitions import DatasetDefinition, Split, defined, find_dataset, find_task
from vlmprune.core.errors import UserError, unknown
from vlmprune.core.grid import Profile
from vlmprune.core.hub import download
from vlmprune.core.progress import say
from vlmprune.data.annotations import MissingSplit
from vlmprune.data.conversations import read_conversations
from vlmprune.data.folders import read_folder, read_shards
from vlmprune.data.items import Item, Source
from vlmprune.data.nlvr2 import is_nlvr2, read_nlvr2
from vlmprune.data.official import ANNOTATED, LAYOUTS
from vlmprune.data.official_questions import HUB_READERS
from vlmprune.data.questions import ask_for_class
from vlmprune.data.scenes import scenes
from vlmprune.data.tabular import READERS, read_parquet, read_table

NEXT_BEST = {"calib": "train", "test": "demo"}  # where no split is named and a dataset lacks the usual one


def data_root(folder: str | Path | None) -> Path | None:
    """The folder that holds one subfolder per dataset: the one given, or else $VLMPRUNE_DATA."""
    folder = folder or os.environ.get("VLMPRUNE_DATA")
    if folder and not Path(folder).is_dir():
        raise UserError(f"The data folder {folder} does not exist. Correct --data or VLMPRUNE_DATA.")
    return Path(folder) if folder else None


@dataclass(frozen=True)
class Dataset:
    """One split of a dataset that has a definition."""

    name: str
    split_name: str
    definition: DatasetDefinition

    @classmethod
    def named(cls, text: str, default_split: str = "test") -> "Dataset":
        """Read `coco` or `coco/calib`."""
        name, _, split = text.partition("/")
        definition = find_dataset(name)
        default_split = _nearest(default_split, definition)
        if not split and default_split == "calib" and "calib" not in definition.splits:
            raise UserError(f"{name} has no calibration split. To calibrate on its test images, write {name}/test.")
        split = split or default_split
        if split not in definition.splits:
            raise unknown(f"split of {name}", split, definition.splits)
        return cls(name, split, definition)

    def __str__(self) -> str:
        return f"{self.name}/{self.split_name}"

    @property
    def split(self) -> Split:
        return self.definition.splits.get(self.split_name, Split())  # a user's folder may add one, as SPLIT.parquet

    def load(self, root: Path | None, whole: bool = False) -> Source:
        """From disk if it is there, and otherwise from the hub. `whole` passes over slices."""
        return self.on_disk(root, whole) or self._from_hub(root)

    def on_disk(self, root: Path | None, whole: bool = False) -> Source | None:
        if self.split.same_as:
            source = self.labelled(Dataset.named(self.split.same_as).load(root))
            question = self.split.question
            return ask_for_class(source, question, 4 * self.split.choices) if question else source
        if self.split.drawn:
            return scenes(self.split_name, self.split.rows or 0)
        if self.split.package:
            return self.labelled(_from_package(self.split))
        with suppress(MissingSplit):  # the hub may have it
            return self.in_folder(root / self.name, whole) if root else None
        return None

    def in_folder(self, folder: Path, whole: bool = False) -> Source | None:
        """From SPLIT.parquet, which may be a slice, or else from the official layout."""
        if (path := folder / f"{self.split_name}.parquet").exists():
            part = self.labelled(read_parquet(path))
            if not whole or part.size == self.split.rows:
                return part
        source = LAYOUTS[self.name](folder, self.split_name) if self.name in LAYOUTS else None
        return source and self.labelled(self._counted(source, folder))

    def labelled(self, source: Source) -> Source:
        """Under this dataset's name, and with its class names unless the source brings its own."""
        source = replace(source, name=str(self))
        return source if source.classes_are_named or not self.classes else source.with_classes(self.classes, self.name)

    @property
    def classes(self) -> list[str]:
        if self.definition.classes != "open_clip":
            return list(self.definition.classes or ())
        from open_clip import IMAGENET_CLASSNAMES

        return list(IMAGENET_CLASSNAMES)

    def _from_hub(self, root: Path | None) -> Source:
        remedy = f"Get {self.definition.layout} from {self.definition.address} into {Path(root or 'DATA', self.name)}"
        remedy += "." if root else ", and set VLMPRUNE_DATA (or a table's --data) to that folder DATA."
        if self.split.hub is None:
            raise UserError(f"{self} is not on the hub. {remedy}")
        if root:
            say(f"{root} does not hold {self}, so it is taken from the hub.")
        try:
            folder = download(self.split.hub, [self.split.files, "classnames.txt"], self.split.revision, "dataset")
        except UserError as error:
            raise UserError(f"{error}\nOr: {remedy}") from error
        files = [path for path in sorted(folder.rglob("*")) if fnmatch(str(path.relative_to(folder)), self.split.files)]
        if not files:
            raise UserError(f"{self.split.hub} has no files that match {self.split.files}. {remedy}")
        source = self._counted(HUB_READERS.get(self.name, read_shards)(files), self.split.hub)
        # Copies misspell names (CIFAR-100's "cra"), so ours are used wherever the classes are plainly in our order.
        if 2 * sum(map(str.__eq__, source.classes or (), self.classes)) > len(self.classes):
            source = source.with_classes(self.classes, self.name)
        return self.labelled(source)

    def _counted(self, source: Source, origin: object) -> Source:
        if self.split.rows and source.size not in (self.split.rows, self.split.llava_rows):
            raise UserError(
                f"{origin} has {source.size:,} {source.unit}, but {self} has {self.split.rows:,}: "
                "it is another split or an incomplete copy."
            )
        return source


def task_datasets(profile: Profile) -> dict[str, Dataset]:
    return {name: Dataset.named(f"{find_task(name).dataset}/{profile.split}") for name in profile.tasks}


def open_source(source: str | Path, default_split: str = "test", dataset: str | None = None) -> Source:
    """Read a file, a folder or a dataset's name. `dataset` is the benchmark that a file or folder is said to hold."""
    path = Path(source).expanduser()
    if not path.exists():
        name, _, split = str(source).partition("/")
        if name not in defined("dataset") or "." in split or "/" in split:
            raise UserError(f"{source} is neither a file, a folder nor a dataset ({', '.join(defined('dataset'))}).")
        return Dataset.named(str(source), default_split).load(data_root(None))
    known = None
    if dataset:
        definition = find_dataset(dataset)
        known = Dataset(dataset, _nearest(default_split, definition), definition)
    if path.is_dir() and (inside := _from_layout(path, default_split, known)):
        return inside
    found = read_folder(path) if path.is_dir() else _from_file(path)
    return replace(known.labelled(found), name=found.name) if known else found


def _nearest(split: str, definition: DatasetDefinition) -> str:
    return NEXT_BEST[split] if split not in definition.splits and NEXT_BEST.get(split) in definition.splits else split


def _from_layout(folder: Path, split: str, known: Dataset | None) -> Source | None:
    """A folder may hold several benchmarks, as COCO's often does. It is refused if it holds some, but not the split."""
    if known and (inside := known.in_folder(folder) or known.in_folder(folder / known.name)):
        return inside
    missing = []
    for name in ANNOTATED:
        try:
            if inside := LAYOUTS[name](folder, split):
                return inside
        except MissingSplit as error:
            missing.append(error)
    if missing:
        raise missing[0]
    return None


def _from_file(path: Path) -> Source:
    if path.suffix.lower() == ".json":
        return read_nlvr2(path, path.parent) if is_nlvr2(path) else read_conversations(path)
    if path.suffix.lower() not in READERS:
        raise UserError(f"Cannot read {path} as data. Give a folder or a file ending in {', '.join(READERS)}, .json.")
    return read_table(path)


def _from_package(split: Split) -> Source:
    """Pictures that an installed package ships. Without captions, a file's name ends in its label."""
    assert split.package is not None
    root = Path(str(distribution(split.package).locate_file("")))
    if split.captions:
        items = [Item(name, (root / split.files / name).read_bytes, None, (c,)) for name, c in split.captions.items()]
    else:
        paths = sorted(root.glob(split.files))
        items = [Item(path.name, path.read_bytes, int(path.stem.rpartition("_")[2])) for path in paths]
    return Source(split.package, items)
