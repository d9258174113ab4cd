"""Adapters against the libraries' own outputs."""

import json
import shutil

import open_clip
import pytest
import torch
import transformers
from conftest import SIGLIP, needs_hub, picture
from safetensors.torch import load_file, save_file
from torch.nn.functional import normalize

import vlmprune
from vlmprune import UserError
from vlmprune.core.budget import Budget
from vlmprune.models.base import Batch
from vlmprune.models.checkpoint import locate
from vlmprune.models.loading import Runtime, skeleton
from vlmprune.pruning.memory import plan_memory
from vlmprune.pruning.method import Job, Method

IMAGES = [picture(0, (300, 200)), picture(1, (20, 50)), picture(2, (32, 32))]
TEXTS = ["A photo of a Dog.", "red", "the quick brown fox " * 30]


@torch.no_grad()
def reference(folder):
    """Image and text embeddings as each library's documentation computes them."""
    if (folder / "config.json").exists():
        processor = transformers.AutoProcessor.from_pretrained(folder)
        model = transformers.AutoModel.from_pretrained(folder)
        length = model.config.text_config.max_position_embeddings
        inputs = processor(
            text=TEXTS, images=IMAGES, padding="max_length", truncation=True, max_length=length, return_tensors="pt"
        )
        if model.config.model_type == "siglip":
            inputs.pop("attention_mask", None)  # the real tokenizer is configured to return none
        output = model(**inputs)
        return output.image_embeds, output.text_embeds
    model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{folder}")
    images, texts = torch.stack([*map(transform, IMAGES)]), open_clip.get_tokenizer(f"local-dir:{folder}")(TEXTS)
    return normalize(model.eval().encode_image(images)), normalize(model.encode_text(texts))


def assert_embeds_as(model, folder):
    images, texts = reference(folder)
    adapter = vlmprune.load(model, device="cpu")
    torch.testing.assert_close(adapter.embed_images(IMAGES), images, rtol=0, atol=1e-5)
    torch.testing.assert_close(adapter.embed_texts(TEXTS), texts, rtol=0, atol=1e-5)
    torch.testing.assert_close(adapter.embed_texts(TEXTS[:2]), texts[:2], rtol=0, atol=1e-5)  # cut short, if causal


def test_embeddings_match_the_library(family):
    assert_embeds_as(family, family)


@pytest.mark.parametrize("model", [SIGLIP, pytest.param("open_clip:ViT-B-16-SigLIP/webli", marks=pytest.mark.weekly)])
@pytest.mark.slow
def test_real_siglip_matches_the_library(model):
    assert_embeds_as(needs_hub(model), locate(model).folder)


@pytest.mark.parametrize("name", ["clip", "siglip"])
def test_loss_is_the_models_own(name, request):
    adapter = vlmprune.load(request.getfixturevalue(name), device="cpu")
    inputs = adapter.processor(
        text=TEXTS[:2], images=IMAGES[:2], padding="max_length", max_length=24, return_tensors="pt"
    )
    expected = adapter.model(input_ids=inputs.input_ids, pixel_values=inputs.pixel_values, return_loss=True).loss
    for tower in adapter.towers:
        (loss,) = adapter.losses(tower, Batch(IMAGES[:2], TEXTS[:2]))
        assert float(loss.run()) == pytest.approx(float(expected), rel=1e-5)


def test_a_pruned_model_loads_in_its_own_library(family, captioned, tmp_path):
    record = vlmprune.prune(family, "sparsegpt", tmp_path / "out", sparsity=0.5, calib=captioned)
    assert_embeds_as(tmp_path / "out", tmp_path / "out")
    layers = vlmprune.load(tmp_path / "out").layers
    assert sum(int((layer.weight == 0).sum()) for layer in layers) == sum(t["zeros"] for t in record["towers"].values())
    assert not torch.allclose(reference(tmp_path / "out")[0], reference(family)[0], atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_shards_are_read_and_the_dtype_is_kept(clip, dtype, tmp_path):
    transformers.AutoModel.from_pretrained(clip, dtype=dtype).save_pretrained(tmp_path / "half", max_shard_size="50KB")
    transformers.AutoProcessor.from_pretrained(clip).save_pretrained(tmp_path / "half")
    vlmprune.prune(tmp_path / "half", "magnitude", tmp_path / "out", sparsity=0.5)
    assert {t.dtype for t in load_file(tmp_path / "out" / "model.safetensors").values()} == {dtype}
    assert transformers.AutoModel.from_pretrained(tmp_path / "out").dtype == dtype


def test_a_training_checkpoint_file_with_its_architecture(native, tmp_path):
    (tmp_path / "Tiny.json").write_text(json.dumps(locate(native).config["model_cfg"]))
    open_clip.add_model_config(tmp_path / "Tiny.json")
    state = {f"module.{name}": t for name, t in load_file(native / "open_clip_model.safetensors").items()}
    torch.save({"epoch": 3, "state_dict": state}, tmp_path / "epoch_3.pt")
    adapter = vlmprune.load(tmp_path / "epoch_3.pt", arch="Tiny", device="cpu")
    torch.testing.assert_close(adapter.embed_images(IMAGES), reference(native)[0], rtol=0, atol=1e-5)
    with pytest.raises(UserError, match="--arch"):
        vlmprune.load(tmp_path / "epoch_3.pt")


def test_a_pickle_that_would_run_code_is_refused(native, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    (tmp_path / "model").mkdir()
    shutil.copy(native / "open_clip_config.json", tmp_path / "model")
    torch.save({"state_dict": Trap()}, tmp_path / "model" / "open_clip_pytorch_model.bin")
    with pytest.raises(UserError, match="could run code"):
        vlmprune.load(tmp_path / "model")
    assert not (tmp_path / "sprung").exists()


def test_an_openai_tag_brings_its_activation(tmp_path):
    (tmp_path / "weights.pt").touch()
    assert locate(tmp_path / "weights.pt", "ViT-B-32/openai").config["model_cfg"]["quick_gelu"]


def test_incomplete_checkpoints_are_refused(clip, tmp_path):
    folder = shutil.copytree(clip, tmp_path / "model")
    state = load_file(clip / "model.safetensors")
    del state["visual_projection.weight"]
    save_file(state, folder / "model.safetensors")
    with pytest.raises(UserError, match="lacks 1 weights"):
        vlmprune.load(folder)
    (folder / "model.safetensors").write_bytes((clip / "model.safetensors").read_bytes()[:-100])
    with pytest.raises(UserError, match="Cannot load"):
        vlmprune.load(folder)
    shutil.copy(clip / "model.safetensors", folder)
    for path in folder.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(UserError, match="tokenizer"):
        vlmprune.load(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"hidden_size": 33}, "Cannot load"), ({"image_size": 64}, "takes 64 px"), ({"num_hidden_layers": 2}, "no place")],
)
def test_a_config_that_does_not_fit_is_refused(clip, change, message, tmp_path):
    folder, config = shutil.copytree(clip, tmp_path / "model"), locate(clip).config
    (folder / "config.json").write_text(json.dumps(config | {"vision_config": config["vision_config"] | change}))
    with pytest.raises(UserError, match=message):
        vlmprune.load(folder)


def test_other_architectures_are_refused_by_name(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(UserError, match="'bert' model"):
        locate(tmp_path)
    (tmp_path / "weights.pt").touch()
    with pytest.raises(UserError, match="ModifiedResNet"):
        skeleton(locate(tmp_path / "weights.pt", "RN50"))


@pytest.mark.parametrize("library", ["transformers", "open_clip"])
def test_big_g_selects_the_papers_matrices_and_fits_48_gb(library, tmp_path):
    (tmp_path / "model.safetensors").touch()
    if library == "open_clip":
        checkpoint = locate(tmp_path / "model.safetensors", "ViT-bigG-14/laion2b_s39b_b160k")
    else:
        vision = {"hidden_size": 1664, "intermediate_size": 8192, "num_hidden_layers": 48, "num_attention_heads": 16}
        text = {"hidden_size": 1280, "intermediate_size": 5120, "num_hidden_layers": 32, "num_attention_heads": 20}
        config = transformers.CLIPConfig(
            vision_config=vision | {"patch_size": 14}, text_config=text, projection_dim=1280
        )
        config.save_pretrained(tmp_path)
        checkpoint = locate(tmp_path)
    shapes = skeleton(checkpoint)
    assert len(shapes.layers) == 480
    assert sum(layer.weight.numel() for layer in shapes.layers) == 2_469_396_480
    assert round(sum(p.numel() for p in shapes.model.parameters()) / 1e6, 2) == 2539.57  # as open_clip lists it
    runtime = Runtime(torch.device("cuda"), "float32", 64)
    job = Job(checkpoint, runtime, Method.read("sparsegpt", "published"), Budget(0.6), ("vision", "text"), None)
    assert 4 * 2539.57e6 < plan_memory(job, shapes, 256) < 48e9
