"""What is asked of a model, how its replies are read, and the scores. The models here follow a script."""

import json
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet
import pytest
import torch
from conftest import encoded, picture
from hypothesis import example, given, settings
from hypothesis import strategies as st

from vlmprune import UserError
from vlmprune.core.cache import Cache
from vlmprune.core.definitions import find_task
from vlmprune.core.protocol import PUBLISHED, STANDARD
from vlmprune.data.items import Item, Question, Source, no_image
from vlmprune.data.sources import open_source
from vlmprune.eval import scienceqa, vqa
from vlmprune.eval.subject import Subject
from vlmprune.eval.task import Task, TaskOptions
from vlmprune.models.abilities import Answerer, Assistant, Matcher, Reply
from vlmprune.models.loading import Runtime

PNG = [encoded(picture(seed)) for seed in range(30)]
COLOURS = ("red", "dark green", "Blue")


class Scripted:
    checkpoint = SimpleNamespace(name="scripted", digest="scripted")
    feeds = losses = save = None

    def __init__(self, script=None):
        self.script, self.calls = script, []

    def answer(self, requests, decoding, batch_size=8):
        replies = [self.script(request.image, text) for request in requests for text in request.questions]
        self.calls.append((requests, decoding))
        return [Reply(text, torch.tensor([3.0, len(text)])) for text in replies]


class Chat(Scripted, Assistant):
    pass


class Ranker(Scripted, Answerer):
    ranks = True


def subject(model, cache=None, batch_size=1):
    return Subject("state", lambda: model, Runtime.choose("cpu", batch_size=batch_size), Cache(cache))


def build(name, items, protocol=STANDARD, **options):
    source = items if isinstance(items, Source) else Source("made", items)
    return Task.build(find_task(name), source, protocol, TaskOptions(**options))


def item(image, *questions, captions=()):
    return Item("made", no_image if image is None else lambda: PNG[image], None, tuple(captions), questions)


def choose(text, right=0, **more):
    return Question(text, (COLOURS[right],), COLOURS, right, **more)


def values(metrics):
    return {name: metric.value for name, metric in metrics.items()}


def replies(texts):
    return {"reply": np.array(texts, dtype=object)}


def published(slices, name):
    rows = pyarrow.parquet.read_table(slices / "scorers" / f"{name}.parquet").to_pylist()
    return rows, json.loads((slices / "scorers" / "expected.json").read_text())[name]


def test_scienceqas_published_scores(slices):
    rows, expected = published(slices, "scienceqa")
    items = [
        item(
            0 if row["has_image"] else None,
            Question(
                "?",
                ("x",),
                tuple("vwxyz"),
                row["answer"],
                "hint" * row["has_hint"],
                False,
                row["subject"],
                row["grade"],
            ),
        )
        for row in rows
    ]
    task = build("scienceqa", items)
    for column, scores in expected.items():
        measured = values(task.score(replies([f"{'ABCDE?'[row[column]]}" for row in rows])))
        for name, score in scores.items():
            digits = len(str(score).partition(".")[2])
            assert round(measured["accuracy" if name == "Avg" else f"accuracy_{name}"], digits) == score
        assert measured["unparsed"] == pytest.approx(100 * np.mean([row[column] == -1 for row in rows]))


def test_cocos_published_caption_scores(slices):
    rows, expected = published(slices, "coco_captions")
    task = build("coco-captions", [item(0, captions=row["references"]) for row in rows])
    for name, metric in zip(
        ("CIDEr", "BLEU-4"), task.score(replies([r["prediction"] for r in rows])).values(), strict=True
    ):
        assert round(metric.value / 100, 3) == expected["prediction"][name]
        assert metric.value - 2 < metric.low < metric.value < metric.high < metric.value + 2


@pytest.mark.parametrize(
    ("reply", "standard", "released"),
    [
        ("B", 1, 1),
        (" b\n", 1, 1),
        ("C. red", 2, 2),
        ("Answer: B", 1, 0),
        ("The answer is B.", 1, None),
        ("The correct answer is: (C) Blue", 2, 2),
        ("**Answer:** B", 1, None),
        ("Option C", 2, None),
        ("Dark green.", 1, 1),
        ("Answer: blue", 2, 0),
        ("green", None, 1),
        ("A cat", None, 0),
        ("A or B", None, 0),
        ("B, C", None, 1),
        ("It is not red", None, 0),
        ("D. red", None, 0),
        ("", None, None),
    ],
)
def test_what_a_reply_is_taken_for(reply, standard, released):
    assert (scienceqa.choice(reply, COLOURS), scienceqa.released_choice(reply, COLOURS)) == (standard, released)


PIECES = [*"ABCDabcd.:()* \n", "nswer", "Answer", "The answer is", "Option", "red", "ark green", "lue"]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=1), max_size=4).map("".join)


@settings(max_examples=500, deadline=None, database=None)
@given(TEXTS, TEXTS, st.sampled_from([COLOURS, COLOURS[:2], ("b.", "A", "C) red")]))
@example("A", "nswer: B", COLOURS)
@example("Answer: B", "lue", COLOURS)
@example("c", " red", COLOURS[:2])
def test_no_continuation_changes_a_decided_reply(start, rest, choices):
    for decided, read in (
        (scienceqa.decided, scienceqa.choice),
        (scienceqa.released_decided, scienceqa.released_choice),
    ):
        if decided(start):
            assert read(start + rest, choices) == read(start, choices) == read(start.strip(), choices)


def test_the_standard_protocol_shows_images_and_hints():
    items = [
        item(0, choose("Sky?", 2, hint="Look up.", subject="natural science", grade=6)),
        item(None, choose("Grass?", 1, has_lecture=True, subject="natural science", grade=7)),
        item(1, choose("Blood?", 0)),
    ]
    model = Chat(lambda image, text: {"Sky?": "C.", "Grass?": "Answer: A"}.get(text.splitlines()[-4], "Who knows"))
    task = build("choices", items)
    outputs = task.run(subject(model))
    ((requests, decoding),) = model.calls
    instruction = "Answer with the option's letter from the given choices directly."
    assert {r.questions[0] + decoding.instruction: r.image and r.image.tobytes() for r in requests} == {
        f"{text}\nA. red\nB. dark green\nC. Blue\n{instruction}": image
        for text, image in [
            ("Context: Look up.\nSky?", picture(0).tobytes()),
            ("Grass?", None),
            ("Blood?", picture(1).tobytes()),
        ]
    }
    assert [decoding.decided(text) for text in ("B.", "Answer: B\n", "A", "The answer")] == [True, True, False, False]
    assert values(task.score(outputs)) == pytest.approx(
        {"accuracy": 100 / 3, "unparsed": 100 / 3}
        | {f"accuracy_{k}": v for k, v in {"NAT": 50, "TXT": 100, "IMG": 50, "NO": 0, "G1-6": 100, "G7-12": 0}.items()}
    )
    assert (task.unparsed_examples(outputs), len(task.images), len(task.texts)) == (["Who knows"], 2, 3)


def test_the_published_protocol_shows_one_placeholder_a_chunk():
    items = [item(n, choose(f"What's a sky-blue/grey {n}?", hint="Unseen.")) for n in range(9)]
    items += [item(None, choose("Taught?", has_lecture=True)), item(None, choose("word " * 200))]
    model, task = Chat(lambda image, text: "Answer: B"), build("scienceqa", items, PUBLISHED)
    metrics = task.score(task.run(subject(model)))
    requests = [request for (request,), _ in model.calls]
    assert sorted(len(request.questions) for request in requests) == [3, 8]
    assert all(request.image.getcolors() == [(336 * 336, (236, 17, 35))] for request in requests)
    assert (model.calls[0][1].instruction, model.calls[0][1].max_tokens) == ("", 6)
    assert task.texts[0] == "whats a sky blue grey 0\noptions\na red\nb dark green\nc blue"
    assert task.texts[-1] == " ".join(["word"] * 128)
    assert [metrics[f"accuracy_{name}"].n for name in ("IMG", "TXT", "NO")] == [9, 1, 1]
    assert metrics["accuracy"].value == pytest.approx(100)


def test_answers_are_grouped_by_image_and_length_and_resume(tmp_path):
    items = [item(n % 10, Question(f"{n} {'long ' * 20 * (n % 2)}", ("x",))) for n in [*range(30), 0]]
    task = build("vqa", items)

    def script(image, text):
        if len(model.calls) == stop:
            raise KeyboardInterrupt
        return f"é {image.getpixel((0, 0))} {text}"

    model, stop = Ranker(script), 2
    with pytest.raises(KeyboardInterrupt):
        task.run(subject(model, tmp_path))
    stop = None
    outputs = task.run(subject(model, tmp_path))
    expected = [f"é {picture(n % 10).getpixel((0, 0))} {task.texts[n]}" for n in [*range(30), 0]]
    assert list(outputs["reply"]) == list(task.run(subject(None, tmp_path))["reply"]) == expected
    requests = [request for chunk, _ in model.calls for request in chunk]
    assert [len(request.questions) for request in requests] == [3] * 10
    assert [len(request.questions[0]) > 50 for request in requests] == [False] * 5 + [True] * 5
    build("vqa", items, answers=["x", "y", "x"]).run(subject(model, tmp_path))
    assert model.calls[-1][1].candidates == ["x", "y"]


def test_fidelity_and_agreement():
    task = build("choices", [item(None, choose(text)) for text in ("1", "2")])
    dense = task.run(subject(Chat(lambda image, text: "A.  ")))
    pruned = task.run(subject(Chat(lambda image, text: "A" if text.startswith("1") else "B.  ")))
    metrics = task.measure(pruned, dense)
    assert metrics["fidelity"].value == pytest.approx((13 / 5 / 10**0.5 + 1) / 2, abs=1e-3)
    assert (metrics["agreement"].value, metrics["fidelity"].n) == (50, 2)
    assert task.measure(dense, dense)["fidelity"].value == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize(
    ("answer", "plain"),
    [
        ("The Two  dogs.", "2 dogs"),
        ("1,000 t-shirts", "1000 tshirts"),
        ("black/white", "black white"),
        ("red, blue,green", "red bluegreen"),
        ("3.5\tft.", "3.5 ft"),
        ("None", "0"),
        ("dont know", "don't know"),
        ("10:30 oclock", "10:30 o'clock"),
        ("shed", "shed"),
    ],
)
def test_answers_are_normalised(answer, plain):
    assert vqa.normalise(answer) == plain


def test_vqa_accuracy_by_type():
    votes = [("Two",) * agree + ("3",) * (10 - agree) for agree in range(6)]
    items = [item(n, Question("How many?", answers, answer_type="number")) for n, answers in enumerate(votes)]
    items.append(item(6, Question("Is it?", ("no", "2"), answer_type="yes/no")))
    assert [vqa.credit("2.", answers, vqa.normalise) for answers in votes] == pytest.approx([0, 0.3, 0.6, 0.9, 1, 1])
    scores = values(build("vqav2", items).score(replies(["2"] * 7)))
    assert scores == pytest.approx({"accuracy": 480 / 7, "accuracy_number": 380 / 6, "accuracy_yes_no": 100})


def test_questions_about_one_image_count_once_in_the_interval():
    def interval(repeats):
        task = build("vqa", [item(n, *[Question("?", ("yes" if n < 20 else "no",))] * repeats) for n in range(30)])
        metric = task.score(replies(["yes"] * 30 * repeats))["accuracy"]
        return metric.low, metric.high

    assert interval(5) == pytest.approx(interval(1))


def test_a_limit_counts_questions_and_is_nested():
    items = [item(n, *(Question(f"{n}.{k}", ("x",)) for k in range(3))) for n in range(10)]
    few, more = (build("vqa", items, limit=limit) for limit in (4, 11))
    assert (few.source.size, len(few.images), more.source.size, len(more.images)) == (4, 2, 11, 4)
    assert set(few.texts) < set(more.texts)


def test_captions_come_back_in_order_from_the_cache(tmp_path):
    texts = [f"A photo of thing {n} on shelf {n}." for n in range(10)]
    by_image = {picture(n).tobytes(): text for n, text in enumerate(texts)}
    task = build("captions", [item(n, captions=[text]) for n, text in enumerate(texts)])
    dense = task.run(subject(Chat(lambda image, _: by_image[image.tobytes()].upper()), tmp_path))
    scores = values(task.measure(task.run(subject(None, tmp_path)), dense))
    assert scores == pytest.approx({"cider": 1000, "bleu4": 100, "fidelity": 1, "agreement": 100})


@pytest.mark.parametrize(
    ("name", "items", "options", "message"),
    [
        ("choices", [item(0, Question("Why?", ("so",)))], {}, "no choices, such as 'Why.*--task vqa"),
        ("vqa", [item(0, Question("Why?"))], {}, "Add an 'answer' column"),
        ("vqa", [item(0, captions=["a"])], {}, "Add a 'question' column"),
        ("vqa", [item(0, choose("?"))], {"answers": []}, "answer list is empty"),
        ("choices", [item(0, choose("?"))], {"answers": ["a"]}, "no use for --answers"),
        ("captions", [item(0, choose("?"))], {}, "has no captions"),
    ],
)
def test_unfit_data_is_refused(name, items, options, message):
    with pytest.raises(UserError, match=message):
        build(name, items, **options)


def test_unfit_models_are_refused():
    Task.check(find_task("vqav2"), Ranker())
    for name in ("scienceqa", "coco-captions", "photos"):
        with pytest.raises(UserError, match="scripted cannot"):
            Task.check(find_task(name), Ranker())
    with pytest.raises(UserError, match="no image"):
        build("vqa", [item(None, choose("?"))]).run(subject(Ranker()))


def test_the_demo_asks_for_each_photographs_class():
    task, labelled = build("scienceqa", open_source("scienceqa/demo")), open_source("imagenet1k/demo")
    assert [q.choices[q.right] for q in task.questions] == [labelled.classes[label] for label in labelled.labels()]
    assert {len(set(question.choices)) for question in task.questions} == {4}
    assert values(task.score(replies(["A"] * 20))) == pytest.approx({"accuracy": 25, "accuracy_IMG": 25, "unparsed": 0})
    assert build("photos", open_source("photos")).source.items[0].id == open_source("photos/calib").items[0].id


class Tables(Scripted, Matcher):
    """Looks up embeddings and logits. An image's number is its one pixel, and a text's is the text."""

    image_size, _encode_images, _feed_texts = 1, None, None
    random = torch.Generator().manual_seed(0)
    images, texts, logits = (
        torch.randn(*shape, generator=g) for g in [random] for shape in ((30, 4), (80, 4), (30, 80))
    )
    numbers = {picture(n).tobytes(): n for n in range(30)}

    def resize(self, image):
        return torch.tensor(self.numbers[image.tobytes()])

    def embed_pixels(self, pixels):
        return self.images[pixels]

    def embed_texts(self, texts):
        return self.texts[[int(text) for text in texts]]

    def match_each(self, pixels, texts, batch_size=32):
        asked = list(zip(map(int, pixels), texts, strict=True))
        self.calls += asked
        return torch.cat([self.logits[image, [int(text) for text in own]] for image, own in asked])


@pytest.mark.parametrize("depth", [12, 200])
def test_reranking_equals_a_plain_sort(depth, tmp_path):
    owned = [[(3 * n + k) % 80 for k in range(2 + n % 2)] for n in range(30)]  # some captions recur
    source = Source("made", [item(n, captions=map(str, own)) for n, own in enumerate(owned)])
    task = Task.build(find_task("retrieval").model_copy(update={"rerank": depth}), source, STANDARD, TaskOptions())
    model, captions = Tables(), [(n, text) for n, own in enumerate(owned) for text in own]
    task.run(subject(model, tmp_path))
    scores = values(task.score(task.run(subject(None, tmp_path))))
    cosines, read, expected = model.images @ model.texts.T, set(), {}
    queries = {
        "tr": [[(n, text, owner == n) for owner, text in captions] for n in range(30)],
        "ir": [[(n, text, owner == n) for n in range(30)] for owner, text in captions],
    }
    for name, galleries in queries.items():
        near = [sorted(gallery, key=lambda pair: -cosines[pair[:2]])[:depth] for gallery in galleries]
        best = [sorted(gallery, key=lambda pair: -cosines[pair[:2]] - model.logits[pair[:2]]) for gallery in near]
        read |= {pair[:2] for gallery in near for pair in gallery}
        expected |= {f"{name}@{k}": 100 * np.mean([any(p[2] for p in each[:k]) for each in best]) for k in (1, 5, 10)}
    assert scores == pytest.approx(expected | {"mean_recall": np.mean(list(expected.values()))})
    assert sorted((n, int(text)) for n, texts in model.calls for text in texts) == sorted(read)
    assert len(model.calls) == 30


def test_the_depth_of_reranking():
    source = open_source("photos")
    tasks = [("coco", STANDARD), ("flickr30k", STANDARD), ("coco", PUBLISHED)]
    assert [build(name, source, protocol, limit=1).depth for name, protocol in tasks] == [256, 128, 64]
