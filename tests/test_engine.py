"""The calibration engine against plain, slow computations of the same things."""

import math

import numpy as np
import pytest
import torch
from conftest import ONE_SHOT, SIGLIP, needs_hub
from hypothesis import given, settings
from hypothesis import strategies as st

import vlmprune
from vlmprune import UserError
from vlmprune.baselines.ecoflap import share_out
from vlmprune.core.budget import Budget, parse_pattern
from vlmprune.core.cache import Cache
from vlmprune.core.protocol import STANDARD
from vlmprune.core.registry import REGISTRY
from vlmprune.data.calibration import draw
from vlmprune.data.sources import open_source
from vlmprune.methods import porta
from vlmprune.models.base import Batch
from vlmprune.models.loading import Runtime
from vlmprune.pruning.context import Context
from vlmprune.pruning.masks import kth_magnitude, removed
from vlmprune.pruning.method import Job, Method, Pruner
from vlmprune.pruning.probes import direction, loss_slopes
from vlmprune.pruning.statistics import Statistics

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


@pytest.fixture
def pairs(captioned):
    return draw(open_source(captioned), 10, 0, STANDARD)


def context_of(folder, pairs, batch_size=4):
    model = vlmprune.load(folder, device="cpu")
    return Context(model, list(model.towers.values()), pairs, batch_size, Cache(None), "")


def job_of(model, method, budget, pairs, changes=None, dtype="float32"):
    runtime = Runtime(model.device, dtype, 4)
    return Job(model.checkpoint, runtime, Method.read(method, "standard", changes), budget, ("vision", "text"), pairs)


def weights_after(folder, method, budget, pairs, cache=None, changes=None, device="cpu"):
    model = vlmprune.load(folder, device=device)
    Pruner(model, Cache(cache)).run(job_of(model, method, budget, pairs, changes))
    return torch.cat([layer.weight.flatten() for layer in model.layers]).cpu()


def inputs_one_by_one(model, pairs):
    """Every layer's inputs from whole forward passes at batch 1, where a causal text has no padding."""
    seen = {layer.reader: [] for layer in model.layers}
    hooks = [r.register_forward_pre_hook(lambda r, args: seen[r].append(args[0][0].double())) for r in seen]
    for pair in pairs.batches(1):
        for (feed,) in model.feeds(Batch(list(pair.images(model.image_size)), pair.texts)).values():
            feed.run()
    for hook in hooks:
        hook.remove()
    return {layer: torch.cat(seen[layer.reader]) for layer in model.layers}


def test_statistics_equal_those_of_plain_unpadded_passes(family, pairs):
    context = context_of(family, pairs)
    inputs = inputs_one_by_one(context.model, pairs)
    for block in context.dense(gram=True):
        for layer, statistics in block.items():
            x = inputs[layer]
            assert (statistics.samples, statistics.tokens) == (10, len(x))
            torch.testing.assert_close(statistics.variance, x.var(0, correction=0).float(), rtol=1e-3, atol=1e-7)
            torch.testing.assert_close(statistics.hessian, (x.T @ x / 5).float(), rtol=1e-3, atol=1e-3)


def test_padding_counts_for_siglip_alone(clip, siglip, pairs):
    def text_tokens(folder, padded):
        context = context_of(folder, pairs)
        return next(iter(list(context.dense(padded=padded))[-1].values())).tokens

    assert text_tokens(siglip, False) == 10 * 24
    assert text_tokens(clip, False) == sum(len(text.replace(" ", "")) + 2 for text in pairs.texts)
    assert text_tokens(clip, True) == 10 * 77


@pytest.mark.parametrize("name", ["clip", "siglip", pytest.param(SIGLIP, marks=[pytest.mark.slow, pytest.mark.weekly])])
def test_porta_is_the_papers_formulas(name, pairs, request):
    folder, sparsity, alpha = needs_hub(name) if name == SIGLIP else request.getfixturevalue(name), 0.5, 20
    model = vlmprune.load(folder, device="cpu")
    variances = {layer: x.var(0) for layer, x in inputs_one_by_one(model, pairs).items()}
    s = np.array(
        [(v * layer.weight.norm(dim=0) ** 2).sum() / (len(layer.weight) * v.sum()) for layer, v in variances.items()]
    )
    u, sizes = (1 - s / s.sum()) ** alpha, np.array([layer.weight.numel() for layer in variances])
    ratios = sparsity * u / (sizes @ u / sizes.sum())
    assert ratios.max() < 1 and ratios.std() > 0.01
    scores = {layer: layer.weight.abs() * v for layer, v in variances.items()}
    Pruner(model, Cache(None)).run(job_of(model, "porta", Budget(sparsity), pairs, {"allocation.alpha": alpha}))
    for (layer, score), ratio in zip(scores.items(), ratios, strict=True):
        gone = layer.weight == 0
        assert abs(int(gone.sum()) - ratio * gone.numel()) < 1.1
        assert gone.sum(1).max() - gone.sum(1).min() <= 1
        assert (score.masked_fill(~gone, 0).amax(1) <= 1.001 * score.masked_fill(gone, math.inf).amin(1)).all()


def test_portas_assumptions_can_be_dropped(clip, pairs):
    context = context_of(clip, pairs)
    inputs = inputs_one_by_one(context.model, pairs)
    moments = {
        "full": {layer: x.T.cov() for layer, x in inputs.items()},
        "uncentred": {layer: x.square().mean(0).diag() for layer, x in inputs.items()},
    }
    found = {
        "full": porta.allocate_in_full(context, 0.5, alpha=10),
        "uncentred": porta.allocate(context, 0.5, alpha=10, centred=False),
    }
    sizes = np.array([layer.weight.numel() for layer in inputs])
    for name, matrices in moments.items():
        weights = {layer: layer.weight.double() for layer in matrices}
        s = np.array(
            [(w @ matrices[layer] @ w.T).trace() / len(w) / matrices[layer].trace() for layer, w in weights.items()]
        )
        u = (1 - s / s.sum()) ** 10
        assert list(found[name].values()) == pytest.approx(0.5 * u * sizes.sum() / (sizes @ u), abs=1.1e-3)
        assert found[name] != porta.allocate(context, 0.5, alpha=10)


def test_probes_equal_whole_forward_passes(family, pairs):
    context = context_of(family, pairs)
    model, batches = context.model, pairs[:4].batches(2)
    before = [layer.weight.clone() for layer in model.layers]
    slopes = loss_slopes(context, batches, 1e-3, whole_blocks=False)
    assert all(torch.equal(layer.weight, weight) for layer, weight in zip(model.layers, before, strict=True))
    for tower in context.towers:
        block, expected = tower.blocks[1], 0
        for number, batch in enumerate(batches):
            for layer in block.layers:
                original, losses = layer.weight.clone(), []
                for step in (1e-3, -1e-3):
                    layer.weight.copy_(original.add(direction(layer, (0, number)), alpha=step))
                    losses.append(float(model.losses("text", context.batch(batch))[0].run()))
                layer.weight.copy_(original)
                expected += abs(losses[0] - losses[1]) / 2e-3
        assert slopes[block] == pytest.approx(expected, rel=1e-6)
        assert expected > 0


def test_no_pass_goes_further_than_it_must(clip, pairs):
    context = context_of(clip, pairs, batch_size=10)
    tower, calls = context.towers[0], []
    for index, block in enumerate(tower.blocks):
        block.module.mlp.fc2.register_forward_hook(lambda *_, index=index: calls.append(index))
    blocks = list(context.walk(sequential=True, gram=True))
    assert calls == [0, 1]  # once each, to hand on the pruned block's output; never in the last block
    assert len({id(statistics) for statistics in blocks[0].values()}) == 4  # q, k and v share
    calls.clear()
    loss_slopes(context, [pairs[:2]], 1e-3, whole_blocks=False)
    assert [calls.count(index) for index in range(3)] == [
        12 + 1 + 1,
        24 + 1 + 1,
        36 + 1,
    ]  # probes, advance, other tower


def test_a_sweep_starts_from_dense_weights_and_calibrates_once(clip, pairs, tmp_path):
    model, passes = vlmprune.load(clip, device="cpu"), []
    model.towers["vision"].blocks[0].module.mlp.register_forward_hook(lambda *_: passes.append(1))
    pruner = Pruner(model, Cache(tmp_path / "cache"), sweep=True)
    for method, ratio in [("porta", 0.7), ("multiflow", 0.6), ("porta-released", 0.5), ("porta", 0.3)]:
        pruner.run(job_of(model, method, Budget(ratio), pairs))
        ours = torch.cat([layer.weight.flatten() for layer in model.layers])
        assert torch.equal(ours, weights_after(clip, method, Budget(ratio), pairs))
    assert len(passes) == 3  # ten pairs in batches of four


@pytest.mark.parametrize("method", ONE_SHOT)
def test_every_method_meets_its_budget(family, method, pairs):
    changes = {"allocation.samples": 2} if method == "ecoflap" else None
    zeros = weights_after(family, method, Budget(0.5), pairs, changes=changes) == 0
    assert float(zeros.double().mean()) == pytest.approx(0.5, abs=1e-5 if method == "porta" else 0.015)
    assert ((weights_after(family, method, parse_pattern("2:4"), pairs).view(-1, 4) == 0).sum(1) == 2).all()


@pytest.mark.parametrize("solver", REGISTRY["solver"])
@pytest.mark.parametrize("score", REGISTRY["score"])
def test_every_score_composes_with_every_solver(clip, score, solver, pairs):
    weights = weights_after(clip, "wanda", Budget(0.5), pairs, changes={"score": score, "solver": solver})
    assert float((weights == 0).double().mean()) == pytest.approx(0.5, abs=0.005)


@pytest.mark.parametrize("changes", [None, {"inputs": "dense"}])
@pytest.mark.parametrize("method", ["sparsegpt", "ecoflap"])
def test_a_half_filled_cache_gives_the_same_weights(clip, method, changes, pairs, tmp_path):
    expected = weights_after(clip, method, Budget(0.5), pairs, tmp_path, changes)
    for shelf in ("weights", "statistics"):
        for path in sorted((tmp_path / shelf).glob("*"), key=lambda path: path.stat().st_mtime_ns)[2:]:
            path.unlink()
    for _ in range(2):  # resumed, then wholly from the cache
        assert torch.equal(weights_after(clip, method, Budget(0.5), pairs, tmp_path, changes), expected)


def test_statistics_stay_float32_under_bfloat16(clip, pairs):
    context = context_of(clip, pairs)
    context.model.dtype = torch.bfloat16
    for statistics in next(context.walk(sequential=True, gram=True)).values():
        torch.testing.assert_close(statistics.upper_gram.diagonal(), statistics.squares, rtol=1e-5, atol=0)


def test_non_finite_activations_name_their_layer(clip, pairs):
    context = context_of(clip, pairs)
    context.towers[0].blocks[1].module.mlp.fc1.weight[0, 0] = math.nan
    with pytest.raises(UserError, match=r"layers\.1\.mlp\.fc2"):
        context.dense_moments()


def test_damping_is_raised_and_recorded(clip, pairs):
    model = vlmprune.load(clip, device="cpu")
    pruned = Pruner(model, Cache(None)).run(job_of(model, "sparsegpt", Budget(0.5), pairs[:1], {"damping": 1e-12}))
    assert any("damping raised" in note for note in pruned.notes)


def test_variance_survives_a_large_mean_and_the_gram_spans_tiles():
    x = torch.randn(600, 300, generator=torch.Generator().manual_seed(0)) + 1000
    statistics = Statistics.empty(x, gram=True)
    for part in x.split(70):
        statistics.add(part, 1)
    torch.testing.assert_close(statistics.variance, x.double().var(0, correction=0).float(), rtol=1e-3, atol=0)
    torch.testing.assert_close(statistics.hessian, (2 / 9 * x.double().T @ x.double()).float(), rtol=1e-5, atol=0)


@quick
@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 17), st.floats(0, 1))
def test_masks_equal_a_stable_sort(seed, rows, columns, ratio):
    scores = torch.randint(4, (rows, columns), generator=torch.Generator().manual_seed(seed)).float()  # many ties
    rank = scores.argsort(dim=1, stable=True).argsort(dim=1)
    assert torch.equal(removed(scores, Budget(ratio), "row"), rank < math.floor(ratio * columns))
    for ranking in ("row-exact", "layer-exact"):
        assert removed(scores, Budget(ratio), ranking).sum() == round(ratio * rows * columns)


@quick
@given(st.integers(0, 999), st.integers(1, 90))
def test_pooled_threshold_equals_a_sort(seed, k):
    generator = torch.Generator().manual_seed(seed)
    weights = [torch.randn(5, 6, generator=generator).half().float() * scale for scale in (1e-3, 1, 1)]
    assert kth_magnitude(weights, k) == torch.cat(weights).abs().flatten().sort().values[k - 1]


@quick
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(100, 10**7)), min_size=1, max_size=30), st.floats(0.01, 0.89))
def test_allocations_spend_their_budget_exactly(layers, sparsity):
    scores, sizes = map(np.array, zip(*layers, strict=True))
    counts = porta.removals(scores**20, sizes, sparsity)
    assert counts.sum() == round(sparsity * sizes.sum())
    assert ((counts >= 0) & (counts <= sizes)).all()
    ratios = np.array(share_out(scores.round(9), sizes, sparsity, sparsity + 0.1))
    assert round((1 - ratios) @ sizes) == math.floor((1 - sparsity) * sizes.sum())
    assert ratios.min() >= 0


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("method", ONE_SHOT)
def test_a_gpu_prunes_as_the_cpu_does(family, method, pairs):
    cpu, gpu = (weights_after(family, method, Budget(0.5), pairs, device=device) == 0 for device in ("cpu", "cuda"))
    assert (cpu == gpu).double().mean() > 0.98
