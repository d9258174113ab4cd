"""Masks, slices and token dropping in every family, before any training."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import tiny_blip
import tiny_chat
import torch
import transformers
from conftest import ENCODERS, picture
from safetensors.torch import load_file

import vlmprune
from vlmprune import UserError
from vlmprune.models import tiny
from vlmprune.models.blip_nlvr import BlipForNlvr
from vlmprune.models.learner import Example
from vlmprune.models.structure import Masks
from vlmprune.models.tokens import TokenPolicy
from vlmprune.pruning.counter import count_macs

TEXTS = ["red", "the big blue dog", "what is this big big green photo of"]
CHATS = ["smolvlm", "qwen2", "qwen25", "llava"]


@pytest.fixture(params=ENCODERS)
def encoder(request, encoders):
    return load(encoders[request.param])


@pytest.fixture(params=[*ENCODERS, *CHATS])
def learner(request, encoders, tmp_path, monkeypatch):
    """A Llama has two groups of two heads; a Qwen, whose rotation fixes their width, two single ones."""
    monkeypatch.setitem(tiny.DECODER, "num_attention_heads", 2 if "qwen" in request.param else 4)
    monkeypatch.setitem(tiny.DECODER, "num_key_value_heads", 2)
    return load(encoders.get(request.param) or getattr(tiny_chat, request.param)(tmp_path / "chat"))


def load(folder, **options):
    return vlmprune.load(folder, device="cpu", **options)


def examples(texts=TEXTS):
    return [Example([picture(i), picture(9 - i)], text, ["true"]) for i, text in enumerate(texts)]


def loss(model, texts=TEXTS):
    torch.manual_seed(0)
    with model.precision():
        return model.loss(examples(texts)).item()


def follow(model, name, **settings):
    torch.manual_seed(0)
    model.follow(TokenPolicy.read({"name": name} | settings, name))


def random_masks(model):
    torch.manual_seed(1)
    masks = Masks(model.units()).requires_grad_(False)
    for units, heads, dimensions in zip(masks.units, masks.heads, masks.dimensions, strict=True):
        for mask in [heads] if units.rotary else [heads, dimensions]:
            mask[torch.randperm(len(mask))[: int(torch.randint(len(mask), ()))]] = 0
    return masks


def test_a_sliced_model_equals_its_masked_model_and_reloads(learner):
    dense, count, masks = loss(learner), learner.parameter_count, random_masks(learner)
    with masks.applied():
        masked = loss(learner)
    assert loss(learner) == dense != pytest.approx(masked, abs=1e-4)
    learner.slice(masks)
    assert loss(learner) == pytest.approx(masked, abs=2e-5)
    learner.save(Path("out"))
    again = load("out")
    assert loss(again) == pytest.approx(masked, abs=2e-5)
    assert (again.dense_parameters, again.parameter_count < count) == (count, True)
    assert [layer.weight.shape for layer in again.layers] == [layer.weight.shape for layer in learner.layers]


def test_a_masked_head_equals_a_zeroed_one_in_plain_transformers(clip):
    model, plain = load(clip), transformers.CLIPModel.from_pretrained(clip)
    masks = Masks(model.units()).requires_grad_(False)
    masks.heads[0][1] = masks.dimensions[1][:7] = 0
    model.slice(masks)
    layer, pixels = plain.vision_model.encoder.layers[0].requires_grad_(False), model.normalised(examples())
    layer.self_attn.out_proj.weight[:, 16:] = layer.mlp.fc2.weight[:, :7] = 0
    expected = torch.nn.functional.normalize(plain.get_image_features(pixels).pooler_output)
    torch.testing.assert_close(model.embed_images(e.images[0] for e in examples()), expected)


def test_a_fresh_process_gives_the_same_outputs_and_weights_can_still_be_zeroed(encoders, captioned):
    model = load(encoders["vqa"])
    model.slice(random_masks(model))
    follow(model, "madtp", temperature=5)
    model.save(Path("out"))
    script = "from test_encoders import *; print(loss(load(sys.argv[1])))"
    fresh = subprocess.check_output([sys.executable, "-c", script, Path("out").resolve()], cwd=Path(__file__).parent)
    assert float(fresh) == pytest.approx(loss(model), abs=1e-5)
    assert vlmprune.prune("out", "wanda", "sparse", sparsity=0.5, calib=captioned)["achieved"] > 0.4
    sparse = load("sparse")
    assert sparse.policy == model.policy and torch.equal(sparse.policy_weights.codes, model.policy_weights.codes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "upgrade vlmprune"),
        ({"sublayers": {"nothing": [1, 1]}}, "does not fit its model at nothing"),
        ({"sublayers": {"text_model.encoder.layers.0.mlp.fc2": [1, 0]}}, "greater than 0"),
        ({"sublayers": {}}, "Cannot load"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(clip, change, message):
    model = load(clip)
    model.slice(random_masks(model))
    model.save(Path("out"))
    path = Path("out/shapes.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UserError, match=message):
        load("out")


def test_dropping_no_tokens_equals_dense(encoder):
    dense = loss(encoder)
    for name in ("madtp", "random", "downscale"):
        follow(encoder, name)
        assert loss(encoder) == pytest.approx(dense, abs=2e-5), name


@pytest.mark.parametrize("name", ["clip", "siglip"])
def test_embeddings_under_a_policy_that_drops_nothing_equal_dense(encoders, name):
    model = load(encoders[name])
    dense = model.infer(examples())
    follow(model, "madtp")
    torch.testing.assert_close(model.infer(examples()), dense)


def test_each_policy_saves_macs_and_changes_the_outputs(encoder):
    dense = count_macs(lambda: encoder.infer(examples()))[0], loss(encoder)
    for name, settings in (
        ("madtp", {"temperature": 1e3, "codes": 4}),
        ("random", {"keep": 0.3}),
        ("downscale", {"keep": 0.3}),
    ):
        follow(encoder, name, **settings)
        assert count_macs(lambda: encoder.infer(examples()))[0] < 0.95 * dense[0], name
        assert loss(encoder) != pytest.approx(dense[1], abs=1e-6), name


def test_padding_changes_nothing_under_madtp(encoders):
    """In BLIP's text encoder, and behind CLIP's end token."""
    blip, clip = load(encoders["retrieval"]), load(encoders["clip"])
    for model in (blip, clip):
        follow(model, "madtp", temperature=50)
    ids = blip._ids([TEXTS[2]], None)
    bare, padded = (blip._read(*blip._pad(ids, length)) for length in (None, 20))
    assert 2 < bare.real.sum() == padded.real.sum() < len(ids[0])
    torch.testing.assert_close(bare.states[bare.real], padded.states[padded.real])
    bare, padded = (clip._feed_texts([TEXTS[2]], each).run() for each in (False, True))
    torch.testing.assert_close(bare, padded)


def test_counted_macs_follow_from_the_sliced_shapes(encoders):
    model = load(encoders["nlvr"])
    model.slice(random_masks(model))
    (example,), width, patches = examples(TEXTS[1:2]), 32, 17
    words = len(TEXTS[1].split()) + 2
    expected = 2 * 16 * 3 * 8 * 8 * width + words * 2 * width**2 + width**2 + 2 * width  # patches, merging, head
    for units in model.units():
        inner, (rows, n) = units.output.in_features, (2, patches) if units.tower == "vision" else (1, words)
        keys = {"mlp": 0, "attention": n, "cross-attention": patches}[units.kind]
        expected += rows * (2 * n * width * inner + 2 * keys * width * inner + 2 * n * keys * inner)
    assert count_macs(lambda: model.infer([example]))[0] == expected


def test_the_original_nlvr_checkpoint_layout_loads(tmp_path):
    config = tiny_blip._config(width=64, heads=1)
    config.text_config.num_hidden_layers = 7
    state = tiny_blip._random(BlipForNlvr(config)).state_dict()
    original = tiny_blip.renamed(state) | {"text_encoder.embeddings.position_ids": torch.arange(64)[None]}
    assert "text_encoder.encoder.layer.6.crossattention.output.merge_layer.weight" in original
    torch.save({"model": original}, "model_base_nlvr.pth")
    Path("vocab.txt").write_text("\n".join(tiny_blip.TOKENS))
    load("model_base_nlvr.pth", arch="blip-nlvr").save(Path("out"))
    torch.testing.assert_close(load_file("out/model.safetensors"), dict(state))
    assert len(load("out").judge([[picture(0), picture(1)]], ["Two dogs."])) == 1
    with pytest.raises(UserError, match="Use --arch blip-nlvr"):
        load("model_base_nlvr.pth", arch="blip-vqa")
