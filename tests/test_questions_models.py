"""Each task through `vlmprune.evaluate`, against the same tiny model asked one thing at a time."""

import json

import lookalikes
import numpy as np
import pytest
import tiny_blip
import tiny_chat
import torch
from conftest import picture

import vlmprune
from vlmprune.data.images import decode
from vlmprune.data.sources import open_source
from vlmprune.eval.vqa import INSTRUCTION
from vlmprune.models.abilities import Decoding, Request


def write(path, rows):
    for index in range(len(rows)):
        picture(index).save(path.parent / f"{index}.png")
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.mark.parametrize("protocol", ["standard", "published"])
@pytest.mark.parametrize("make", [tiny_chat.smolvlm, tiny_chat.qwen2, tiny_chat.llava])
def test_scienceqa(make, protocol, tmp_path):
    model, data = make(tmp_path / "model"), lookalikes.scienceqa_hub(tmp_path, rows=12)
    result = vlmprune.evaluate(model, "scienceqa", data=data, protocol=protocol, against=model, dtype="float32")
    assert (result.n, result.metrics["fidelity"], result.metrics["agreement"]) == (12, 1, 100)
    assert {name for name in result.metrics if name.startswith("accuracy_")} == {
        f"accuracy_{name}" for name in ("NAT", "SOC", "LAN", "TXT", "IMG", "NO", "G1-6", "G7-12")
    }
    assert result.unparsed and result.metrics["accuracy"] + result.metrics["unparsed"] <= 100


@pytest.mark.parametrize(
    ("make", "answers"), [(tiny_chat.smolvlm, None), (tiny_blip.vqa, None), (tiny_blip.vqa, ["red", "a big dog", "2"])]
)
def test_open_questions(make, answers, tmp_path):
    model, rows = make(tmp_path / "model"), []
    adapter = vlmprune.load(model)
    for index, text in enumerate(["what is it", "is the big dog red", "how many", "where"]):
        (reply,) = adapter.answer([Request(picture(index % 2), [text])], Decoding(INSTRUCTION, candidates=answers))
        rows.append({"image": f"{index % 2}.png", "question": text, "answer": [reply.text if index else "wrong"]})
    result = vlmprune.evaluate(model, "vqa", data=write(tmp_path / "asked.jsonl", rows), answers=answers)
    assert result.metrics == {"accuracy": 75}


@pytest.mark.parametrize("make", [tiny_chat.smolvlm, tiny_blip.captioning])
def test_captions(make, tmp_path):
    model = make(tmp_path / "model")
    adapter = vlmprune.load(model)
    rows = [{"image": f"{n}.png", "caption": adapter.caption([picture(n)])[0].text} for n in range(3)]
    result = vlmprune.evaluate(model, "coco-captions", data=write(tmp_path / "captions.jsonl", rows), against=model)
    assert (result.metrics["bleu4"], result.metrics["fidelity"]) == (100, 1)


def test_retrieval_with_a_matching_head(captioned, tmp_path):
    model = tiny_blip.retrieval(tmp_path / "model")
    adapter, items = vlmprune.load(model), open_source(captioned).items
    images, texts = [decode(item) for item in items], [item.captions[0] for item in items]
    scores = torch.stack([adapter.match(adapter.resize(image), texts) for image in images])
    scores = scores + adapter.embed_images(images) @ adapter.embed_texts(texts).T
    ranks = {name: (table > table.diagonal()[:, None]).sum(1) for name, table in (("tr", scores), ("ir", scores.T))}
    expected = {f"{name}@{k}": 100 * np.mean(rank.numpy() < k) for name, rank in ranks.items() for k in (1, 5, 10)}
    metrics = vlmprune.evaluate(model, "retrieval", data=captioned).metrics
    assert metrics == pytest.approx(expected | {"mean_recall": np.mean(list(expected.values()))}, abs=1e-3)
