"""Each method against the outputs of its authors' own code, through the real engine and the shipped recipes."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import encoded, picture
from safetensors.torch import load_file
from torch import nn

from vlmprune.baselines import ecoflap, multiflow
from vlmprune.core.budget import Budget, parse_pattern
from vlmprune.core.cache import Cache
from vlmprune.data.calibration import Calibration
from vlmprune.data.items import Item
from vlmprune.methods import porta_released
from vlmprune.models.base import Adapter, Block, Feed, Layer, Tower
from vlmprune.models.checkpoint import Checkpoint
from vlmprune.pruning.context import Context
from vlmprune.pruning.method import Method

BUDGETS = {"s50": Budget(0.5), "s60": Budget(0.6), "s63": Budget(0.63), "nm2_4": parse_pattern("2:4")}
BLANK = encoded(picture(0, (1, 1)))
SIX = [f"{tower}.{index}" for tower in ("vision", "text") for index in range(3)]


def golden(name):
    return load_file(Path(__file__).parent / "golden" / "one-shot" / f"{name}.safetensors")


def linear(weight):
    module = nn.Linear(*weight.T.shape, bias=False).requires_grad_(False)
    module.weight.copy_(weight)
    return module


class Residual(nn.Module):
    def __init__(self, fc1, fc2):
        super().__init__()
        self.fc1, self.fc2 = linear(fc1), linear(fc2)

    def forward(self, x, rows):
        return x + self.fc2(self.fc1(x).tanh())


class Independent(nn.Module):
    """A layer with recorded inputs of its own."""

    def __init__(self, weight, x):
        super().__init__()
        self.fc, self.x = linear(weight), x.float()

    def forward(self, hidden, rows):
        self.fc(self.x[rows])
        return hidden


class Stub(Adapter):
    """Its calibration 'texts' are row numbers in the golden inputs."""

    image_size = 0

    def __init__(self, towers, x, real=None, visual=None):
        super().__init__(Checkpoint("golden", "stub", {}, Path()), torch.device("cpu"))
        self.x, self.real, self.visual, self.towers = x.float(), real, visual, {}
        for tower, modules in towers.items():
            blocks = [
                Block(m, [Layer(f"{tower}.{i}.{n}", fc.weight.data, fc) for n, fc in m.named_children()])
                for i, m in enumerate(modules)
            ]
            self.towers[tower] = Tower(tower, blocks, 0)

    def feeds(self, batch):
        def run(tower):
            hidden = self.x[batch.texts]
            for block in self.towers[tower].blocks:
                hidden = block.module(hidden, rows=batch.texts)
            return hidden

        real = {"text": self.real[batch.texts]} if self.real is not None and not batch.padded else {}
        visual = None if self.visual is None else self.visual[batch.texts]
        return {t: [Feed(partial(run, t), len(batch.texts), real.get(t), visual=visual)] for t in self.towers}

    losses = save = None


def context_of(model):
    rows = list(range(len(model.x)))
    pairs = Calibration("golden", [Item("", lambda: BLANK)] * len(rows), rows, "model", 0, "")
    return Context(model, list(model.towers.values()), pairs, 4, Cache(None), "")


def single(g):
    return context_of(Stub({"vision": [Independent(g["weight"], g["x"])]}, g["x"]))


def stack(g, visual=None):
    blocks = [Residual(g[f"stack.{i}.fc1.weight"], g[f"stack.{i}.fc2.weight"]) for i in range(3)]
    return context_of(Stub({"stack": blocks}, g["stack.x"], visual=visual))


def six(g):
    towers = {t: [Independent(g[f"{t}.{i}.weight"], g[f"{t}.{i}.x"]) for i in range(3)] for t in ("vision", "text")}
    return context_of(Stub(towers, g["vision.0.x"], g["attention_mask"].bool()))


def prune(context, method, budget, settings=None, protocol="standard"):
    Method.read(method, protocol, settings).steps[0].apply(context, budget)
    return {layer.name.removesuffix(".fc"): layer.weight for layer in context.layers}


def assert_kept(weight, keep):
    assert torch.equal(weight != 0, keep.bool())


def assert_relative(ours, theirs):
    torch.testing.assert_close(torch.as_tensor(ours).float().squeeze(), theirs.float().squeeze(), rtol=1e-5, atol=0)


def assert_solved(ours, theirs):
    assert_kept(ours, theirs != 0)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)


@pytest.mark.parametrize("case", ["s50", "s60", "nm2_4"])
@pytest.mark.parametrize("method", ["wanda", "magnitude"])
def test_wanda_and_magnitude_masks(method, case):
    g = golden("wanda")
    assert_kept(prune(single(g), method, BUDGETS[case])["vision.0"], g[f"{method}.{case}.keep"])


def test_wanda_statistic():
    g = golden("wanda")
    (statistics,) = single(g).dense_moments().values()
    assert_relative(statistics.squares / statistics.samples, g["wanda.statistic"])


def test_wanda_is_sequential():
    g = golden("wanda")
    for name, weight in prune(stack(g), "wanda", BUDGETS["s60"]).items():
        assert_kept(weight, g[f"{name}.s60.keep"])
    dense = prune(stack(g), "wanda", BUDGETS["s60"], {"inputs": "dense"})
    assert not torch.equal(dense["stack.2.fc1"] != 0, g["stack.2.fc1.s60.keep"].bool())


@pytest.mark.parametrize(
    ("case", "budget", "settings"),
    [
        ("s50", "s50", {}),
        ("s60", "s60", {}),
        ("nm2_4", "nm2_4", {}),
        ("s60_damp10", "s60", {"damping": 0.1}),
        ("s50_block64", "s50", {"solver.block_size": 64}),
    ],
)
def test_sparsegpt_weights(case, budget, settings):
    g = golden("sparsegpt")
    assert_solved(prune(single(g), "sparsegpt", BUDGETS[budget], settings)["vision.0"], g[f"{case}.weight"])


def test_sparsegpt_hessian():
    g = golden("sparsegpt")
    context = single(g)
    (statistics,) = next(context.dense(gram=True)).values()
    assert_relative(statistics.hessian.diagonal(), g["hessian_diagonal"])


def test_sparsegpt_is_sequential():
    g = golden("sparsegpt")
    for name, weight in prune(stack(g), "sparsegpt", BUDGETS["s60"]).items():
        assert_solved(weight, g[f"{name}.s60.weight"])


def test_published_sparsegpt_keeps_the_mask_and_loses_the_update():
    g = golden("sparsegpt")
    weight = prune(single(g), "sparsegpt", BUDGETS["s60"], protocol="published")["vision.0"]
    assert torch.equal(weight, g["weight"] * (g["s60_damp10.weight"] != 0))


def test_multiflow_scores():
    g = golden("multiflow")
    for name, (layer, statistics) in zip(SIX, six(g).dense_moments().items(), strict=True):
        assert_relative(statistics.squares / statistics.samples, g[f"{name}.statistic"])
        assert_relative(multiflow.score(layer.weight, statistics), g[f"{name}.score"])


@pytest.mark.parametrize("case", ["s50", "s63"])
def test_multiflow_ratios_and_masks(case):
    g = golden("multiflow")
    ratios = multiflow.allocate(six(g), BUDGETS[case].ratio)
    assert list(ratios.values()) == pytest.approx([float(g[f"{name}.{case}.ratio"]) for name in SIX], abs=1e-6)
    for name, weight in prune(six(g), "multiflow", BUDGETS[case]).items():
        assert_kept(weight, g[f"{name}.{case}.keep"])


def test_released_porta_scores():
    g = golden("porta")
    for name, (layer, statistics) in zip(SIX, six(g).dense_moments().items(), strict=True):
        assert_relative(porta_released.second_moment(statistics), g[f"{name}.statistic"])
        assert_relative(porta_released.score(layer.weight, statistics), g[f"{name}.score"])
        assert_relative(porta_released.layer_score(layer.weight, statistics), g[f"{name}.layer_score"])


@pytest.mark.parametrize(("budget", "alpha"), [("s50", 1), ("s60", 1), ("s60", 5), ("s60", 50)])
def test_released_porta_ratios_and_masks(budget, alpha):
    g, case = golden("porta"), f"{budget}_a{alpha}"
    ratios = porta_released.allocate(six(g), BUDGETS[budget].ratio, alpha=alpha)
    assert list(ratios.values()) == pytest.approx([float(g[f"{name}.{case}.ratio"]) for name in SIX], abs=1e-6)
    for name, weight in prune(six(g), "porta-released", BUDGETS[budget], {"allocation.alpha": alpha}).items():
        assert_kept(weight, g[f"{name}.{case}.keep"])


def test_published_wanda_counts_padding():
    g = golden("porta")
    for name, weight in prune(six(g), "wanda", BUDGETS["s60"], protocol="published").items():
        assert_kept(weight, g[f"{name}.wanda_s60.keep"])


def test_clipping_costs_the_release_its_target_but_not_porta():
    def zeros(method):
        weights = prune(six(golden("porta")), method, BUDGETS["s60"], {"allocation.alpha": 50}).values()
        return sum(int((w == 0).sum()) for w in weights), sum(w.numel() for w in weights)

    removed, size = zeros("porta")
    assert removed == round(0.6 * size)
    assert zeros("porta-released")[0] / size == pytest.approx(0.32, abs=0.01)


@pytest.mark.parametrize("case", ["blocks", "per_layer", "saturating", "zero_score", "cap_equals_target", "full_size"])
def test_ecoflap_allocation(case):
    g = {key.partition(".")[2]: value.numpy() for key, value in golden("ecoflap").items() if key.startswith(case)}
    sizes = np.bincount(g["group"], g["sizes"]).astype(int)
    ratios = ecoflap.share_out(
        np.bincount(g["group"], g["scores"]), sizes, g["sparsity"].item(), g["max_sparsity"].item()
    )
    assert np.array(ratios)[g["group"]] == pytest.approx(g["ratio"], abs=1e-5 if case == "full_size" else 3e-3)


@pytest.mark.parametrize("case", ["s50", "s60", "nm2_4"])
def test_alps(case):
    """Its path is chaotic, so rounding can move a few weights."""
    g, theirs = golden("wanda"), golden("later")[f"alps.{case}.weight"]
    ours = prune(single(g), "alps", BUDGETS[case])["vision.0"]
    assert ((ours == 0) == (theirs == 0)).double().mean() > 0.97
    errors = [float((g["x"].float() @ (weight - g["weight"]).T).square().sum()) for weight in (ours, theirs)]
    assert errors[0] == pytest.approx(errors[1], rel=0.02)


@pytest.mark.parametrize(("method", "settings"), [("owl", {"allocation.m": 3}), ("atv", {"sample.alpha": 2})])
def test_owl_and_atv(method, settings):
    inputs, outputs = golden("wanda"), golden("later")
    for name, weight in prune(stack(inputs, outputs["atv.visual"]), method, Budget(0.6), settings).items():
        assert torch.equal(weight != 0, outputs[f"{name.replace('stack', method)}.keep"])
        assert method == "owl" or not torch.equal(weight != 0, inputs[f"{name}.s60.keep"])
