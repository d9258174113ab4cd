"""The same .pth files give the same outputs here and in LAVIS. environment-lavis.yml says how to run this."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import torch
from conftest import picture
from tiny_blip import TOKENS
from torch.nn.functional import normalize

import vlmprune
from vlmprune.models.abilities import Decoding, Request
from vlmprune.models.base import Batch

PYTHON = os.environ.get("VLMPRUNE_LAVIS_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="VLMPRUNE_LAVIS_PYTHON is not set; see environment-lavis.yml")

IMAGES = [picture(seed) for seed in range(24)]
TEXTS = ["What is this?", 'The (big) "red" dog.cat; two!', "how many, dog's?", "red " * 32, "xyzzy " * 9]
WORDS = [f"w{number}" for number in range(200)]
# No two start alike, since LAVIS leaves open which of them its shortlist takes.
CANDIDATES = [" ".join([word, *WORDS[index % 7 : index % 7 + 1 + index % 2]]) for index, word in enumerate(WORDS)]


@pytest.fixture(scope="module")
def lavis(tmp_path_factory):
    """LAVIS's outputs, and a function that loads one of its files."""
    folder = tmp_path_factory.mktemp("lavis")
    (folder / "bert-base-uncased").mkdir()
    for place in (folder, folder / "bert-base-uncased"):
        (place / "vocab.txt").write_text("\n".join([*TOKENS, *WORDS]) + "\n")
    names = [f"{index}.png" for index in range(len(IMAGES))]
    for image, name in zip(IMAGES, names, strict=True):
        image.save(folder / name)
    (folder / "inputs.json").write_text(json.dumps({"images": names, "texts": TEXTS, "candidates": CANDIDATES}))
    script = Path(__file__).parent / "peers" / "lavis_outputs.py"
    subprocess.run([PYTHON, script], cwd=folder, env=os.environ | {"TRANSFORMERS_OFFLINE": "1"}, check=True)
    outputs = json.loads((folder / "outputs.json").read_text())
    return outputs, lambda name, arch, **more: vlmprune.load(folder / name, arch=arch, device="cpu", **more)


@pytest.mark.parametrize("side", [32, 48])
def test_embeddings_and_match_logits(lavis, side):
    outputs, load = lavis
    model = load("pretrain.pth", "blip-retrieval", resolution=side)
    expected = {name: torch.tensor(values) for name, values in outputs[str(side)].items()}
    torch.testing.assert_close(model.embed_images(IMAGES), normalize(expected["images"]))
    torch.testing.assert_close(model.embed_texts(TEXTS), normalize(expected["texts"]))
    logits = torch.stack([model.match(model.resize(image), TEXTS, 2) for image in IMAGES])
    torch.testing.assert_close(logits, expected["match"])


def test_captions_and_their_loss(lavis):
    outputs, load = lavis
    model, expected = load("caption.pth", "blip-captioning"), [text.strip() for text in outputs["captions"]["texts"]]
    assert len({len(text.split()) for text in expected}) > 2
    assert [reply.text for reply in model.caption(IMAGES)] == expected
    (term,) = model.losses("decoder", Batch(IMAGES[:3], TEXTS[:3]))
    assert float(term.run()) == pytest.approx(outputs["captions"]["loss"], rel=1e-5)


@pytest.mark.parametrize(("method", "candidates"), [("generate", None), ("rank", CANDIDATES)])
def test_answers(lavis, method, candidates):
    outputs, load = lavis
    requests, expected = [Request(image, TEXTS) for image in IMAGES[:6]], outputs["answers"][method]
    assert len(set(expected)) > 2
    replies = load("vqa.pth", "blip-vqa").answer(requests, Decoding(candidates=candidates))
    assert [reply.text for reply in replies] == expected
