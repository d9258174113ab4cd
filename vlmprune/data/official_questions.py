"""The official layouts of benchmarks with questions. Each reader returns None if its layout is not there."""

import base64
import csv
import io
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from vlmprune.core.errors import UserError
from vlmprune.core.files import read_lines, read_text
from vlmprune.data.annotations import annotations
from vlmprune.data.folders import IMAGE_SUFFIXES
from vlmprune.data.items import Source
from vlmprune.data.tabular import gather, read_parquet


def scienceqa(folder: Path, split: str) -> Source | None:
    path, official = folder / "problems.json", "train" if split == "calib" else split
    if not (path.exists() and (folder / "pid_splits.json").exists()):
        return None
    with annotations(folder / "pid_splits.json") as splits:
        names = splits[official]
    with annotations(path) as problems:
        rows = [problems[name] | {"id": name} for name in names]
        rows = [row | {"image": row["image"] and f"images/{official}/{row['id']}/{row['image']}"} for row in rows]
    return gather(path, rows)


def vqa(folder: Path, split: str) -> Source | None:
    official = "val2014" if split == "test" else "train2014"
    path = folder / f"v2_OpenEnded_mscoco_{official}_questions.json"
    if not path.exists():
        return None
    with annotations(folder / f"v2_mscoco_{official}_annotations.json", keep="answer") as content:
        answers = {
            entry["question_id"]: {"answer": entry["answers"], "answer_type": entry["answer_type"]}
            for entry in content["annotations"]
        }
    with annotations(path) as content:
        rows = [
            answers[entry["question_id"]]
            | {"image": f"{official}/COCO_{official}_{entry['image_id']:012}.jpg", "question": entry["question"]}
            for entry in content["questions"]
        ]
    source = gather(path, rows)
    if not (folder / "answer_list.json").exists():
        return source
    with annotations(folder / "answer_list.json") as content:
        return replace(source, answers=[answer.strip() for answer in content])


def pope(folder: Path, split: str) -> Source | None:
    paths = {category: folder / f"coco_pope_{category}.json" for category in ("random", "popular", "adversarial")}
    if not _has_test_items(paths["random"], split):
        return None
    rows = []
    for category, path in paths.items():
        with annotations(path, lines=True) as entries:
            rows += [
                {"image": f"val2014/{e['image']}", "question": e["text"], "answer": e["label"], "category": category}
                for e in entries
            ]
    return gather(paths["random"], rows)


def gqa(folder: Path, split: str) -> Source | None:
    if not _has_test_items(path := folder / "testdev_balanced_questions.json", split):
        return None
    with annotations(path) as questions:
        rows = [
            {"image": f"images/{entry['imageId']}.jpg", "question": entry["question"], "answer": entry["answer"]}
            for entry in questions.values()
        ]
    return gather(path, rows)


def textvqa(folder: Path, split: str) -> Source | None:
    if not _has_test_items(path := folder / "TextVQA_0.5.1_val.json", split):
        return None
    with annotations(folder / "TextVQA_Rosetta_OCR_v0.2_val.json") as content:
        words = {entry["image_id"]: entry["ocr_tokens"] for entry in content["data"]}
    with annotations(path) as content:
        rows = [
            {"image": f"train_images/{entry['image_id']}.jpg", "ocr": words[entry["image_id"]]}
            | {"question": entry["question"], "answer": entry["answers"]}
            for entry in content["data"]
        ]
    return gather(path, rows)


def mme(folder: Path, split: str) -> Source | None:
    """An image's questions are in a text file of its name, beside it or in a folder beside its folder."""
    if not _has_test_items(root := folder / "MME_Benchmark_release_version", split):
        return None

    def place(path: Path) -> tuple[Path, str]:
        return path.parents[path.parent.name in ("images", "questions_answers_YN")], path.stem

    files = sorted(root.rglob("[!.]*"))
    texts, rows = {place(path): path for path in files if path.suffix == ".txt"}, []
    for image in (path for path in files if path.suffix.lower() in IMAGE_SUFFIXES and place(path) in texts):
        for question, _, answer in (line.rpartition("\t") for line in read_lines(texts[place(image)])):
            where = {"image": image.relative_to(folder).as_posix(), "category": place(image)[0].name}
            rows.append(where | {"question": question, "answer": answer})
    return gather(root, rows)


def mmbench(folder: Path, split: str) -> Source | None:
    if not _has_test_items(path := folder / "mmbench_dev_20230712.tsv", split):
        return None
    text = read_text(path)
    limit = csv.field_size_limit(len(text) + 1)  # a cell holds a whole image
    try:
        rows = [
            row | {"key": row["index"], "image": partial(base64.b64decode, row["image"])}
            for row in csv.DictReader(io.StringIO(text), delimiter="\t")
        ]
    except (KeyError, csv.Error) as error:
        raise UserError(f"{path} is not the official file ({error!r}). Download it again.") from error
    finally:
        csv.field_size_limit(limit)
    return gather(path, rows)


def _has_test_items(path: Path, split: str) -> bool:
    """Whether this file of test items is there. Any other use of them is refused."""
    if path.exists() and split != "test":
        raise UserError(f"{path} has only test items. Calibrate on others, such as coco/calib.")
    return path.exists()


def _gqa_from_hub(files: list[Path]) -> Source:
    import pyarrow.parquet

    pictures = [path for path in files if path.parent.name.endswith("images")]
    try:
        images = {item.id: item.read for item in read_parquet(*pictures).items}
        rows = [
            entry | {"image": images[entry["imageId"]], "image_id": entry["imageId"], "id": entry["imageId"]}
            for path in files
            if path not in pictures
            for entry in pyarrow.parquet.read_table(path).select(["imageId", "question", "answer"]).to_pylist()
        ]
    except (IndexError, KeyError) as error:
        raise UserError(f"GQA's questions and images on the hub do not match ({error!r}). Use its layout.") from error
    return gather(files[0], rows)


HUB_READERS: dict[str, Callable[[list[Path]], Source]] = {"gqa": _gqa_from_hub}
