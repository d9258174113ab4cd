"""The official layouts of benchmarks with questions. The readers behave as those in `official`."""

import base64
import csv
import io
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from vlmprune.core.errors import UserError
from vlmprune.core.files import read_lines, read_text
from vlmprune.data.annotations import annotations, official_name, pick_split, split_file
from vlmprune.data.folders import IMAGE_SUFFIXES
from vlmprune.data.items import Source
from vlmprune.data.tabular import Row, gather, read_parquet

VQA_QUESTIONS = "v2_OpenEnded_mscoco_{}_questions.json"
VQA_SPLITS = {"train": "train2014", "test": "val2014", "test-dev": "test-dev2015"}
VQA_TEST_QUESTIONS = 447_793


def scienceqa(folder: Path, split: str) -> Source | None:
    path, official = folder / "problems.json", official_name(split)
    if not (path.exists() and (folder / "pid_splits.json").exists()):
        return None
    with annotations(folder / "pid_splits.json") as splits:
        names = pick_split(folder, split, {name: splits[name] for name in ("train", "val", "test") if name in splits})
    with annotations(path) as problems:
        rows = [problems[name] | {"id": name} for name in names or ()]
        rows = [row | {"image": row["image"] and f"images/{official}/{row['id']}/{row['image']}"} for row in rows]
    return gather(path, rows)


def vqa(folder: Path, split: str) -> Source | None:
    files = {name: VQA_QUESTIONS.format(official) for name, official in VQA_SPLITS.items()}
    if not (path := split_file(folder, split, **files)):
        return None
    official, hidden = VQA_SPLITS[official_name(split)], split == "test-dev"
    images, answers = "test2015" if hidden else official, {} if hidden else _vqa_answers(folder, official)
    with annotations(path) as content:
        rows = [
            {"image": f"{images}/COCO_{images}_{entry['image_id']:012}.jpg", "question": entry["question"]}
            | ({"key": entry["question_id"]} if hidden else answers[entry["question_id"]])
            for entry in content["questions"]
        ]
    source = replace(gather(path, rows), submission_ids=_vqa_test_ids(folder) if hidden else None)
    if not (folder / "answer_list.json").exists():
        return source
    with annotations(folder / "answer_list.json") as content:
        return replace(source, answers=[answer.strip() for answer in content])


def _vqa_answers(folder: Path, official: str) -> dict[int, Row]:
    with annotations(folder / f"v2_mscoco_{official}_annotations.json", keep="answer") as content:
        return {
            entry["question_id"]: {"answer": entry["answers"], "answer_type": entry["answer_type"]}
            for entry in content["annotations"]
        }


def _vqa_test_ids(folder: Path) -> list[int] | None:
    if not (path := folder / VQA_QUESTIONS.format("test2015")).exists():
        return None
    with annotations(path, keep="question_id") as content:
        ids = list(content["questions"])
    if not all(type(each) is int for each in ids) or not len(ids) == len(set(ids)) == VQA_TEST_QUESTIONS:
        raise UserError(
            f"{path} does not give {VQA_TEST_QUESTIONS:,} questions an integer id of their own: it lists {len(ids):,}. "
            "Download it again."
        )
    return ids


def pope(folder: Path, split: str) -> Source | None:
    paths = {category: folder / f"coco_pope_{category}.json" for category in ("random", "popular", "adversarial")}
    if not split_file(folder, split, test=paths["random"].name):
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
    if not (path := split_file(folder, split, test="testdev_balanced_questions.json")):
        return None
    with annotations(path) as questions:
        rows = [
            {"image": f"images/{entry['imageId']}.jpg", "question": entry["question"], "answer": entry["answer"]}
            for entry in questions.values()
        ]
    return gather(path, rows)


def textvqa(folder: Path, split: str) -> Source | None:
    if not (path := split_file(folder, split, test="TextVQA_0.5.1_val.json")):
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
    if not (root := split_file(folder, split, test="MME_Benchmark_release_version")):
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
    if not (path := split_file(folder, split, test="mmbench_dev_20230712.tsv")):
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
