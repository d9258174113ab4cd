"""Files in the benchmarks' own formats and at their real row counts. A few small pictures repeat, for speed."""

import base64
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


def nlvr2(folder, split="dev", sets=2, first=0):
    """The official layout. A set has two pairs of images, and two sentences about each pair. Returns the entries."""
    images, entries = pictures()[first:], []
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


def write(path, content):
    """A picture by its seed, rows as Parquet, text, or JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(content), path)
    elif path.suffix in (".jpg", ".png"):
        picture(content).save(path)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def official_layouts(root, count=8):
    """All that CoMP's tables read, with `count` images a split where the real ones have thousands."""
    numbers = range(count)
    for index, split in enumerate(("train", "dev", "test1")):
        nlvr2(root / "nlvr2", split, sets=count // 4, first=index * count)
    for name, file in ("coco", "coco_karpathy_{}.json"), ("flickr30k", "flickr30k_{}.json"):
        for first, split in zip((0, 100, 200), ("train", "val", "test"), strict=True):
            files = [write(root / name / f"{first + n}.jpg", first + n).name for n in numbers]
            entries = [{"image": image, "caption": [f"a cat {n}", f"a dog {n}"]} for n, image in enumerate(files)]
            write(root / name / file.format(split), entries)
    for split in ("train2014", "val2014"):
        questions = [{"question_id": n, "image_id": n, "question": f"is this {n}?"} for n in numbers]
        notes = [{"question_id": n, "answers": [{"answer": "yes"}] * 10, "answer_type": "yes/no"} for n in numbers]
        write(root / "vqav2" / f"v2_OpenEnded_mscoco_{split}_questions.json", {"questions": questions})
        write(root / "vqav2" / f"v2_mscoco_{split}_annotations.json", {"annotations": notes})
        for n in numbers:
            write(root / "vqav2" / split / f"COCO_{split}_{n:012}.jpg", n + 100 * len(split))
    turns = [{"from": "human", "value": "<image>\nWhat is it?"}, {"from": "gpt", "value": "A cat."}]
    talks = [{"id": n, "image": f"coco/{n}.jpg", "conversations": turns} for n in numbers]
    write(root / "llava-instruct" / "llava_v1_5_mix665k.json", talks)
    for n in numbers:
        write(root / "llava-instruct" / "coco" / f"{n}.jpg", n)
    _chat_benchmarks(root)
    return root


def _chat_benchmarks(root):
    """One image each."""
    mme = root / "mme" / "MME_Benchmark_release_version" / "color"
    for image in ("gqa/images/1.jpg", "textvqa/train_images/1.jpg", "pope/val2014/1.jpg", mme / "1.png"):
        write(root / image, 1)
    write(mme / "1.txt", "Red?\tYes\nBlue?\tNo\n")
    write(root / "gqa/testdev_balanced_questions.json", {"1": {"imageId": "1", "question": "Who?", "answer": "man"}})
    asked = {"image_id": "1", "question": "Whose?", "answers": ["bob"] * 10}
    write(root / "textvqa/TextVQA_0.5.1_val.json", {"data": [asked]})
    write(root / "textvqa/TextVQA_Rosetta_OCR_v0.2_val.json", {"data": [{"image_id": "1", "ocr_tokens": ["BOB"]}]})
    for category in ("random", "popular", "adversarial"):
        write(root / f"pope/coco_pope_{category}.json", {"image": "1.jpg", "text": "A cat?", "label": "yes"})
    image = base64.b64encode(encoded(picture(1))).decode()
    table = f"index\tquestion\thint\tA\tB\tC\tD\tanswer\timage\n1\tPet?\t\tcat\tdog\t\t\tA\t{image}\n"
    write(root / "mmbench/mmbench_dev_20230712.tsv", table)
    write(root / "scienceqa/images/test/1/image.png", 1)
    write(root / "scienceqa/problems.json", {"1": problem(1) | {"image": "image.png"}})
    write(root / "scienceqa/pid_splits.json", {"test": ["1"]})
