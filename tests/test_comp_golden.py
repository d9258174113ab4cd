"""One stage of CoMP's search against its authors' NLVR2 code. golden/comp/README.md describes the arrays."""

import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tiny_blip
import torch
import transformers

import vlmprune
from vlmprune.baselines.madtp import DynamicTokens
from vlmprune.methods.comp.importance import Inputs, Ranking
from vlmprune.methods.comp.scheduler import Scheduler
from vlmprune.methods.comp.thresholds import Thresholds
from vlmprune.models.blip_nlvr import BlipForNlvr
from vlmprune.models.learner import Example

DATA = {k: torch.from_numpy(v) for k, v in np.load(Path(__file__).parent / "golden/comp/stage.npz").items()}
GROUPS = {
    "self_attn.projection": "vision_heads",
    "mlp.fc2": "vision_ffn",
    "attention.output.dense": "text_heads",
    "dense0": "cross0_heads",
    "dense1": "cross1_heads",
    "output.dense": "text_ffn",
}


def draw(name, shape):
    values = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape)
    if not name.startswith("pixels"):
        values = 0.1 * values + (len(shape) == 1 and name.endswith("weight"))
    return torch.from_numpy(values.astype(np.float32))


def theirs(pattern, units, case):
    group = next(group for end, group in GROUPS.items() if units.name.endswith(end))
    layer = next(int(part) for part in units.name.split(".") if part.isdigit())
    return DATA[pattern.format("vision" if units.tower == "vision" else case, group)][layer]


@pytest.fixture
def thresholds(tmp_path):
    assert draw("space_dict", (8, 192))[0, :4].equal(DATA["check"])
    tower = {"hidden_size": 192, "intermediate_size": 24, "num_attention_heads": 3, "num_hidden_layers": 3}
    text = tower | {"vocab_size": 40, "max_position_embeddings": 24, "layer_norm_eps": 1e-12, "bos_token_id": 38}
    text["sep_token_id"] = 2
    vision = tower | {"image_size": 48, "patch_size": 8, "layer_norm_eps": 1e-6}
    network = BlipForNlvr(transformers.BlipConfig(text_config=text, vision_config=vision))
    for name, parameter in tiny_blip.renamed(network.state_dict()).items():
        parameter.copy_(draw(name, parameter.shape))
    network.save_pretrained(folder := tiny_blip.nlvr(tmp_path))
    images = transformers.BlipImageProcessor(size={"height": 48, "width": 48})
    transformers.BlipProcessor(images, transformers.AutoTokenizer.from_pretrained(folder)).save_pretrained(folder)
    model = vlmprune.load(folder, device="cpu")
    model.follow(DynamicTokens(name="madtp", codes=8, temperature=8, text_temperature=2))
    model.policy_weights.codes.copy_(draw("space_dict", (8, 192)))
    thresholds = Thresholds(model, SimpleNamespace())
    for units, mask in thresholds.mask.items():
        mask.copy_(theirs("before.{1}", units, ""))
    return thresholds


def read(model, case, batch):
    """The model's loss on the authors' tensors, in place of examples."""
    ids, pixels = DATA[f"{case}.{batch}.ids"], draw(f"pixels.{batch}", (6, 3, 48, 48))
    model.states = lambda _: model._conclude(ids, ids != 0, pixels)
    examples = [Example([], "", [("false", "true")[label]]) for label in DATA["targets"][batch]]
    with torch.enable_grad():
        return model.policy.loss(model, examples)


@pytest.mark.parametrize("case", ["plain", "short"])
def test_a_stages_scores_statistics_and_masks(thresholds, case):
    model, units = thresholds.learner, thresholds.masks.units
    inputs, told = Inputs(model, units, cip=True), []
    for batch in (0, 1):
        with thresholds.masks.applied(), inputs.watching(units):
            model.onlooker = lambda scored, weigh=model.onlooker: (told.append(scored.scores), weigh(scored))
            loss = read(model, case, batch)
        inputs.end_step()
        expected = DATA[f"{case}.{batch}.task_loss"] + 0.1 * DATA[f"{case}.{batch}.alignment"]
        assert float(loss) == pytest.approx(float(expected), abs=2e-5)
        for tower, scores in ("vision", told[-8:-5]), (case, told[-4:-1]):
            for layer, own in enumerate(scores):
                expected = DATA[f"{tower}.{batch}.scores.{layer}"]
                torch.testing.assert_close(own.sort(descending=True).values, expected, atol=1e-5, rtol=0)
    for each in units:
        torch.testing.assert_close(inputs.squares(each), theirs("{}.input_norm.{}", each, case), rtol=1e-4, atol=1e-7)
    modes = [mode for mode in thresholds.modes.values() if not mode.of_tokens]
    rankings = {mode.name: Ranking(mode.units, [inputs.scores(each) for each in mode.units]) for mode in modes}
    assert len(rankings) == 3
    for percent in (70, 30):  # in this order, so that winners must return to 1
        thresholds.values.fill_(percent / 100)
        thresholds.fade(rankings, 0.6)
        for each, mask in thresholds.mask.items():
            assert mask.equal(theirs(f"{{}}.after{percent}.{{}}", each, case)), each.name


def test_padding_enters_the_authors_scores_and_not_ours(thresholds):
    model, told = thresholds.learner, []
    model.onlooker = lambda scored: told.append(scored.scores.sort(descending=True).values)
    with thresholds.masks.applied():
        read(model, "padded", 0)
    gaps = (told[4] - DATA["padded.0.scores.0"]).abs().amax(1)
    assert (gaps < 1e-5).tolist() == DATA["padded.0.ids"].all(1).tolist() != [False] * 3


def test_the_schedulers_arithmetic():
    for (last, now, old, new), expected in zip(DATA["benefit.inputs"].tolist(), DATA["benefit.outputs"], strict=True):
        past = {"costs": {"a": old}, "stamps": {"a": last}} if last else {}
        scheduler = Scheduler("a", "a", stages=now - 1, **past)
        scheduler.record("a", new, 1)
        assert scheduler.costs["a"] == pytest.approx(float(expected), abs=1e-6)
    for last, now, expected in zip(
        *(DATA[f"choice.{k}"].tolist() for k in ("last", "total", "probabilities")), strict=True
    ):
        scheduler = Scheduler("abcde", "a", stages=now, stamps=dict(zip("abcde", last, strict=True)))
        assert list(scheduler.exploration().values()) == pytest.approx(expected)
