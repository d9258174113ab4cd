"""Packed and ONNX exports, as someone who receives them would use them."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import open_clip
import pytest
import torch
import transformers
from conftest import NATIVE_VISION, open_clip_model, picture
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModel, AutoProcessor

import vlmprune
from vlmprune import UserError
from vlmprune.models import tiny
from vlmprune.models.packing import pack, unpack
from vlmprune.models.sparse import two_of_four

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


@pytest.mark.parametrize("more", [{}, {"quick_gelu": True, "custom_text": True}])
def test_open_clip_in_transformers_gives_open_clips_own_logits(tmp_path_factory, more):
    folder = open_clip_model(tmp_path_factory.mktemp("source"), NATIVE_VISION, **more)
    vlmprune.export(folder, "clip", format="transformers")
    images, texts = [picture(seed, (64, 64)) for seed in range(3)], ["A café's 12 cats!", "word " * 40]
    theirs, _, prepare = open_clip.create_model_and_transforms(f"local-dir:{folder}")
    ids = open_clip.get_tokenizer(f"local-dir:{folder}")(texts)
    expected = theirs.eval().get_logits(torch.stack([*map(prepare, images)]), ids)[0]
    inputs = AutoProcessor.from_pretrained("clip")(images, texts, padding=True, truncation=True, return_tensors="pt")
    torch.testing.assert_close(
        AutoModel.from_pretrained("clip")(**inputs).logits_per_image, expected, atol=0.02, rtol=0
    )


@pytest.mark.parametrize(
    ("change", "words"), [({"ls_init_value": 0.1}, "no counterpart"), ({"pool_type": "avg"}, "other embeddings")]
)
def test_an_open_clip_that_transformers_cannot_compute_is_refused(tmp_path_factory, timm_vit, clip, change, words):
    unlike = open_clip_model(tmp_path_factory.mktemp("source"), NATIVE_VISION | change)
    for model, reason in ((unlike, words), (timm_vit, "another kind"), (clip, "no open_clip model")):
        with pytest.raises(vlmprune.UserError, match=reason):
            vlmprune.export(model, "clip", format="transformers")
    assert not list(Path().iterdir())


def test_two_of_four_runs_on_the_sparse_kernels(tmp_path, captioned):
    tower = {"hidden_size": 64, "intermediate_size": 128}
    config = AutoConfig.from_pretrained(tiny.clip(tmp_path / "dense"))
    config.text_config.update(tower), config.vision_config.update(tower)
    AutoModel.from_config(config).save_pretrained("dense")
    with pytest.raises(vlmprune.UserError, match="--pattern 2:4"):
        vlmprune.use_sparse_kernels(AutoModel.from_pretrained("dense"))
    vlmprune.prune(Path("dense"), "wanda", "sparse", pattern="2:4", calib=captioned)
    model = AutoModel.from_pretrained("sparse").requires_grad_(False)
    assert len(two_of_four(model)) == 36
    with pytest.raises(vlmprune.UserError, match="16-bit weights on a GPU"):
        vlmprune.use_sparse_kernels(model)
    if not torch.cuda.is_available():
        pytest.skip("the rest needs a GPU")
    inputs = AutoProcessor.from_pretrained("sparse")([picture(0), picture(1)], ["a cat"], return_tensors="pt")
    expected = model.to("cuda", torch.float16)(**inputs.to("cuda"))
    assert vlmprune.use_sparse_kernels(model) == 36
    for name in ("image_embeds", "text_embeds"):
        torch.testing.assert_close(model(**inputs)[name], expected[name], atol=5e-3, rtol=0)
