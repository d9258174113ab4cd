"""Packed and ONNX exports, as someone who receives them would use them."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from conftest import picture
from safetensors.torch import save_file

import vlmprune
from vlmprune import UserError
from vlmprune.models.packing import pack, unpack

IMAGES, TEXTS = [picture(seed) for seed in range(5)], ["a red dog", "the quick brown fox jumps"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_packing_shrinks_with_sparsity_and_restores_every_byte(dtype):
    torch.manual_seed(0)
    odd = {"scalar": torch.tensor(0.0), "empty": torch.ones(0, 3), "ids": torch.arange(999), "flag": torch.ones(3) > 0}
    for sparsity in (0, 0.5, 0.9):
        weight = torch.randn(301, 333).masked_fill(torch.rand(301, 333) < sparsity, 0)
        weight[0, :3] = torch.tensor([-0.0, torch.nan, torch.inf])
        save_file(odd | {"header": weight.to(dtype)}, plain := Path("a.safetensors"), {"format": "pt"})
        pack(plain, packed := Path("a.packed"))
        unpack(packed, again := Path("b.safetensors"))
        assert again.read_bytes() == plain.read_bytes()
        expected = (1 - sparsity + bool(sparsity) / 8 / dtype.itemsize) * weight.numel() * dtype.itemsize
        assert packed.stat().st_size < 1.01 * expected + 10_000


def test_a_packed_model_loads_and_unpacks(family, command):
    vlmprune.prune(family, "magnitude", "pruned <b>", sparsity=0.6)
    status, output, _ = command("export", "pruned <b>", "--out=packed", "--json")
    assert status == 0 and json.loads(output)["format"] == "packed"
    ((weights,), (packed,)) = Path("pruned <b>").glob("*.safetensors"), Path("packed").glob("*.packed")
    assert packed.stat().st_size < weights.stat().st_size
    assert torch.equal(*(vlmprune.load(each).embed_images(IMAGES) for each in ("packed", "pruned <b>")))
    assert command("export", "packed", "--format=plain", "--out=plain")[0] == 0
    assert Path("plain", weights.name).read_bytes() == weights.read_bytes()
    card = Path("packed/README.md").read_text()
    assert "pruned by magnitude: 60.0%" in card and r"\<b\>" in card


def test_onnx_of_a_cut_model_gives_its_embeddings_from_the_saved_processor(clip, captioned):
    vlmprune.prune(clip, "tether", "cut", flops=0.3, calib=captioned)
    vlmprune.export("cut", "onnx", format="onnx")
    model, processor = vlmprune.load("cut", device="cpu"), transformers.AutoProcessor.from_pretrained("onnx")
    length = model.towers["text"].tokens
    inputs = processor(images=IMAGES, text=TEXTS, padding="max_length", max_length=length, return_tensors="np")
    expected = {"vision": model.embed_images(IMAGES), "text": model.embed_texts(TEXTS)}
    for tower, name in (("vision", "pixel_values"), ("text", "input_ids")):
        (found,) = onnxruntime.InferenceSession(f"onnx/{tower}.onnx").run(None, {name: inputs[name]})
        np.testing.assert_allclose(found, expected[tower], atol=1e-4)


@pytest.mark.parametrize("name", ["siglip", "retrieval", "native"])
def test_every_embedding_family_goes_to_onnx(encoders, native, name):
    graphs = vlmprune.export((encoders | {"native": native})[name], "onnx", format="onnx")["graphs"]
    assert [graph["distance"] < 1e-4 for graph in graphs.values()] == [True, True]


def test_mistakes_are_named_and_nothing_is_lost(clip, encoders):
    vlmprune.export(clip, "packed")
    for model, out, format, words in [
        (clip, "packed", "packed", "is taken"),
        ("packed", "packed/inner", "plain", "lies in"),
        ("nowhere", "out", "packed", "no model folder"),
        (clip, "out", "onxx", "onnx"),
        (encoders["vqa"], "out", "onnx", "no embeddings"),
    ]:
        with pytest.raises(UserError, match=words):
            vlmprune.export(model, out, format=format)
    (packed,) = Path("packed").glob("*.packed")
    packed.write_bytes(packed.read_bytes()[:-10])
    with pytest.raises(UserError, match="damaged"):
        vlmprune.load("packed")
    assert [path.name for path in Path().iterdir()] == ["packed"]
