"""Tether's parts against plain computations of the same things, and the whole against SparseGPT."""

from itertools import combinations
from pathlib import Path
from random import Random

import pytest
import torch
from conftest import ENCODERS, picture
from test_engine import context_of, job_of, pairs, weights_after  # noqa: F401

import vlmprune
from vlmprune import UserError
from vlmprune.core.budget import Budget
from vlmprune.core.cache import Cache
from vlmprune.core.files import resource
from vlmprune.methods.tether.cut import without_columns
from vlmprune.methods.tether.pair import Pair
from vlmprune.methods.tether.regression import Moments, Regression
from vlmprune.methods.tether.solver import nearest_sparse, shrinkage
from vlmprune.methods.tether.variety import varied_image, varied_text, words_of
from vlmprune.models.base import Layer
from vlmprune.pruning.method import Pruner
from vlmprune.pruning.statistics import Spectrum

UNSEEN = [picture(500 + index) for index in range(16)]


def problem(rows, columns, seed):
    torch.manual_seed(seed)
    g, h = ((x := torch.randn(n, n) * 0.7 ** torch.arange(n) + 0.1 * torch.eye(n)) @ x.T for n in (rows, columns))
    return torch.randn(rows, columns), g + 0.05 * torch.eye(rows), h + 0.05 * torch.eye(columns)


def cost(z, target, g, h):
    return float(torch.trace(g @ (z - target) @ h @ (z - target).T))


def best_on(kept, target, g, h):
    """By the normal equations, written out in full."""
    metric, free = torch.kron(g, h).double(), kept.flatten()
    values = torch.linalg.solve(metric[free][:, free], metric[free] @ target.flatten().double())
    return torch.zeros(free.shape).masked_scatter(free, values.float()).view_as(target)


@pytest.mark.parametrize("seed", range(3))
def test_the_solver_refits_exactly_and_beats_the_largest_weights_refitted(seed):
    target, g, h = problem(12, 16, seed)
    z = nearest_sparse(target, Spectrum.of(g), Spectrum.of(h), Budget(0.5), 60)
    assert (z == 0).sum() == 96
    assert cost(z, target, g, h) == pytest.approx(cost(best_on(z != 0, target, g, h), target, g, h), rel=0.01)
    saliency = target.square() * g.diagonal().outer(h.diagonal())
    assert cost(z, target, g, h) < cost(best_on(saliency > saliency.median(), target, g, h), target, g, h)


def test_the_gain_makes_each_output_follow_the_dense_one_with_slope_one():
    target, g, h = problem(12, 16, 0)
    z = nearest_sparse(target, Spectrum.of(g), Spectrum.of(h), Budget(0.7), 8)
    x = torch.randn(50_000, 16) @ torch.linalg.cholesky(h).T
    dense, before, after = (x @ w.T for w in (target, z, z * shrinkage(z, target, Spectrum.of(h))))
    slopes = [(each * dense).sum(0) / dense.square().sum(0) for each in (before, after)]
    mild = (slopes[0] > 0.52) & (slopes[0] < 0.98)
    assert mild.sum() >= 4
    torch.testing.assert_close(slopes[1][mild], torch.ones(int(mild.sum())), atol=0.02, rtol=0)


@pytest.mark.parametrize("units", [4, 12])
def test_a_cut_takes_the_cheapest_unit_and_refits_exactly(units):
    target, g, h = problem(5, 12, units)

    def without(gone):
        kept = ~torch.isin(torch.arange(12) // (12 // units), torch.tensor(gone))
        return best_on(kept.expand(5, -1), target, g, h)

    one, three = (without_columns(target, Spectrum.of(g), Spectrum.of(h), units=units, gone=n) for n in (1, 3))
    cheapest = min(map(without, combinations(range(units), 1)), key=lambda z: cost(z, target, g, h))
    torch.testing.assert_close(one, cheapest, atol=1e-3, rtol=0)
    assert (~three.any(0)).sum() == 3 * 12 // units
    torch.testing.assert_close(three, best_on(three != 0, target, g, h), atol=1e-3, rtol=0)


def test_moments_are_weighted_covariances_however_large_the_mean():
    torch.manual_seed(0)
    x, y, weights = torch.randn(40, 3) + 1000, torch.randn(40, 2) - 500, torch.rand(40)
    moments, layer = Moments.around(x[:9], y[:9], True), Layer("", torch.ones(2, 3), None, bias=torch.ones(2))
    for part in (slice(9), slice(9, 40)):
        moments.add(x[part], y[part], weights[part])
    expected = torch.cat([x, y], 1).double().T.cov(correction=0, aweights=weights.double()).float()
    torch.testing.assert_close(moments.second(layer), expected[:3, :3], atol=1e-4, rtol=0)
    torch.testing.assert_close(moments.cross(layer), expected[3:, :3], atol=1e-4, rtol=0)


@pytest.mark.parametrize("has_bias", [True, False])
def test_the_step_follows_a_true_relation_and_not_noise(has_bias):
    torch.manual_seed(0)
    x, true = torch.randn(2, 60, 20) + 0.3, torch.randn(200, 20)
    layer = Layer("", torch.zeros(200, 20), None, bias=torch.zeros(200) if has_bias else None)

    def step(y):
        halves = [Moments.around(*pair, True) for pair in zip(x, y, strict=True)]
        for half, *pair in zip(halves, x, y, strict=True):
            half.add(*pair, torch.ones(60))
        return Regression(halves, layer, 1e-3).step(layer)

    assert torch.dist(step(x @ true.T), true) < 0.35 * true.norm()
    noise = torch.randn(2, 60, 200)
    assert step(noise).norm() < 0.2 * torch.linalg.lstsq(x.flatten(0, 1), noise.flatten(0, 1)).solution.norm()


def test_gradients_block_by_block_are_those_of_one_backward_pass(clip, pairs):  # noqa: F811
    context = context_of(clip, pairs)
    model, tower = context.model, context.towers[0]
    feeds = model.feeds(context.batch(pairs[:4]))
    with torch.no_grad():
        found = Pair(model, tower, [feeds], []).sensitivity(7)
    outputs, layer = [], tower.blocks[0].layers[1]
    module = model.model.get_submodule(layer.name)
    with module.register_forward_hook(lambda *args: outputs.append(args[2].requires_grad_())):
        result = torch.nn.functional.normalize(feeds["vision"][0].run())
    direction = torch.randn(result.shape, generator=torch.Generator().manual_seed(7))
    g = torch.autograd.grad(result, outputs, direction)[0].flatten(0, 1)
    torch.testing.assert_close(found.tokens[layer][0], g.square().sum(1), rtol=1e-3, atol=1e-9)
    torch.testing.assert_close(found.outputs[layer].triu(), (g.T @ g).triu(), rtol=1e-3, atol=1e-7)
    sizes, places = g.square().sum(1).view(4, -1), torch.tensor([0, 3, 999])
    expected = torch.cat([sizes.mean(0)[places[:2]] / sizes.mean(), torch.ones(1)]) + 1e-4
    torch.testing.assert_close(found.weights([layer], 1, places, 1), expected, rtol=1e-3, atol=0)


def test_it_stays_closer_to_the_dense_model_than_sparsegpt_and_a_sweep_undoes_it(family, pairs):  # noqa: F811
    model = vlmprune.load(family, device="cpu")
    pruner, dense, errors = Pruner(model, Cache(None), sweep=True), model.embed_images(UNSEEN), {}
    for method in ("tether", "sparsegpt"):
        found = pruner.run(job_of(model, method, Budget(0.6), pairs)).method_class
        errors[found] = (model.embed_images(UNSEEN) - dense).square().sum()
    assert errors["local gradients"] < errors["weight update"] / 2
    pruner.run(job_of(model, "dense", Budget(0), pairs))
    assert torch.equal(model.embed_images(UNSEEN), dense)


def test_it_resumes_from_any_block(encoders, pairs, tmp_path):  # noqa: F811
    def run():
        model = vlmprune.load(encoders["retrieval"], device="cpu")
        Pruner(model, Cache(tmp_path)).run(job_of(model, "tether", Budget(0.5), pairs, {"images": 1}))
        return torch.cat([each.flatten() for each in model.model.parameters()])

    expected = run()
    for left in (1, 3, 4):
        for path in sorted((tmp_path / "weights").glob("*"), key=lambda path: path.stat().st_mtime_ns)[left:]:
            path.unlink()
        assert torch.equal(run(), expected)


@pytest.mark.parametrize("name", ENCODERS)
def test_a_cut_meets_its_budget_and_reloads_smaller(encoders, lessons, name):
    task, source = lessons[name]
    record = vlmprune.prune(encoders[name], "tether", "cut", flops=0.25, calib=source, settings={"images": 1})
    assert Budget(0.25, flops=True).is_met(record["achieved"])
    assert vlmprune.load("cut").parameter_count == record["cost"]["pruned"]["parameters"]
    assert record["cost"]["pruned"]["parameters"] < record["cost"]["dense"]["parameters"]
    assert vlmprune.evaluate("cut", task, data=source, against=encoders[name]).metrics["fidelity"] > 0.8


def test_cuts_that_cannot_be_made_are_refused(clip, native, captioned):
    for model, flops, words in ((native, 0.3, "transformers' format"), (clip, 0.95, "at most")):
        with pytest.raises(UserError, match=words):
            vlmprune.prune(model, "tether", "cut", flops=flops, calib=captioned)


def test_variety_takes_any_input():
    assert words_of(["▁cat", "Ġdog", "##ing", "owl</w>", "<pad>", "[CLS]", "7", "a"], []) == [
        "cat",
        "dog",
        "ing",
        "owl",
    ]
    dice, images = Random(0), [picture(0, size) for size in ((1, 1), (3, 500), (301, 200))]
    for index in list(range(3)) * 20:
        assert varied_image(images, index, dice).size == images[index].size
        assert varied_text(["", "a", "a red car"][index], words_of([], [""]), dice)


@pytest.mark.parametrize(("name", "tower", "writers"), [("clip", "text", 2), ("vqa", "vision", 2), ("vqa", "text", 0)])
def test_the_residual_stream_is_the_target_only_where_outputs_are_added_to_it(encoders, pairs, name, tower, writers):  # noqa: F811
    context = context_of(encoders[name], pairs)
    model = context.model
    with torch.no_grad():
        pair = Pair(model, model.towers[tower].only(["attention"]), [model.feeds(context.batch(pairs))], [])
        (trace,) = pair.advance_dense()
    assert len(trace.writers) == writers
    if writers:
        torch.testing.assert_close(trace.kept[trace.writers[-1]], pair.dense[0].hidden)


def test_a_copy_of_it_runs_as_a_method_from_outside(clip, pairs):  # noqa: F811
    for path in resource().glob("vlmprune/methods/tether/[a-z]*.py"):
        Path(f"my_{path.name}").write_text(path.read_text().replace("vlmprune.methods.tether.", "my_"))
    Path("my_step.py").write_text(Path("my_step.py").read_text().replace("class Tether", "class Mine"))
    ours, theirs = (weights_after(clip, method, Budget(0.5), pairs) for method in ("tether", "my_step.py:Mine"))
    assert torch.equal(ours, theirs)
