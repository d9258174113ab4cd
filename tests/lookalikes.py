"""Files in the benchmarks' own formats and at their real row counts. A few small pictures repeat, for speed."""

import json

import pyarrow
import pyarrow.parquet
from conftest import encoded, picture

IMAGE = pyarrow.struct([("bytes", pyarrow.binary()), ("path", pyarrow.string())])
SUBJECTS = ["natural science", "social science", "language science"]


def pictures():
    return [encoded(picture(seed, (32, 28)), "JPEG") for seed in range(61)]


def problem(index):
    """One of ScienceQA's problems, with every column but the image."""
    choices = ["red", "green", "blue", "white", "black"][: 2 + index % 4]
    return {
        "question": f"Which colour is number {index}?",
        "choices": choices,
        "answer": index // 4 % len(choices),
        "hint": "Look closely." if index % 5 < 2 else "",
        "task": "closed choice",
        "grade": f"grade{1 + index % 12}",
        "subject": SUBJECTS[index // 2 % 3],
        "topic": "colours",
        "category": "Colours",
        "skill": "Name a colour",
        "lecture": "Never shown." if index % 7 else "",
        "solution": "Never shown.",
    }


def scienceqa_hub(folder, split="test", rows=4241):
    """A snapshot of derek-thomas/ScienceQA. Every other question has an image. Returns the Parquet file."""
    images = pictures()
    cells = [None if index % 2 else {"bytes": images[index % 61], "path": "image.png"} for index in range(rows)]
    table = pyarrow.Table.from_pylist([problem(index) for index in range(rows)])
    path = folder / "data" / f"{split}-00000-of-00001.parquet"
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(table.add_column(0, "image", pyarrow.array(cells, IMAGE)), path, row_group_size=100)
    return path


def nlvr2(folder, split="dev", sets=2):
    """The official layout. A set has two pairs of images, and two sentences about each pair. Returns the entries."""
    images, entries = pictures(), []
    for number in range(sets):
        place = folder / (f"images/train/{number}" if split == "train" else split)
        place.mkdir(parents=True, exist_ok=True)
        for pair in range(2):
            for side in range(2):
                (place / f"{split}-{number}-{pair}-img{side}.png").write_bytes(images[4 * number + 2 * pair + side])
            entries += [
                {
                    "sentence": f"Sentence {sentence} of set {number}.",
                    "left_url": "https://example.invalid/left.jpg",
                    "label": str(pair == sentence),
                    "identifier": f"{split}-{number}-{pair}-{sentence}",
                }
                for sentence in range(2)
            ]
    (folder / f"{split}.json").write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))
    return entries


def visual_genome(folder, count):
    """The official layout with its 108,077 entries. All but `count` of them are COCO's, and have no file."""
    images, listed, regions = pictures(), [], []
    for number in range(1, 108_078):
        name = f"{'VG_100K_2' if number % 2 else 'VG_100K'}/{number}.jpg"
        listed.append({"image_id": number, "url": f"https://example.invalid/{name}", "coco_id": number})
        if number <= count + 1:  # the first is one of COCO's, though it has a file and phrases
            listed[-1]["coco_id"] = None if number > 1 else number
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(images[number % 61])
            phrases = [{"image_id": number, "phrase": f"thing {part} of {number}", "x": 0, "y": 0} for part in range(3)]
            regions.append({"id": number, "regions": phrases})
    (folder / "image_data.json").write_text(json.dumps(listed))
    (folder / "region_descriptions.json").write_text(json.dumps(regions))
    return folder
