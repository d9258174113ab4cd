"""The step: tower by tower, a dense and a pruned copy of every batch go through the blocks side by side."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import ClassVar

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from vlmprune.extend import (
    Adapter,
    Arrays,
    Block,
    Budget,
    Context,
    Custom,
    Encoders,
    Layer,
    Need,
    Spectrum,
    Tower,
    UserError,
    check_untouched,
    check_zeroing,
    digest,
    packed,
    restore,
    seed_of,
    track,
)
from vlmprune.methods.tether.allocation import allocate
from vlmprune.methods.tether.cut import Cut
from vlmprune.methods.tether.observing import Trace, observe
from vlmprune.methods.tether.pair import Pair
from vlmprune.methods.tether.regression import Regression
from vlmprune.methods.tether.sensitivity import Sensitivity
from vlmprune.methods.tether.solver import Solver, nearest_sparse, shrinkage
from vlmprune.methods.tether.variety import varied_feeds
from vlmprune.methods.tether.watching import groups_of


class Tether(Custom):
    pairs: PositiveInt | None = None  # how many of the calibration pairs it reads, if not all
    images: NonNegativeInt = 2  # varied copies of each pair
    texts: NonNegativeInt = 5  # the same, for a tower that reads text alone
    correction: float = Field(1.0, ge=0, le=1)  # how much of the regression's step is taken
    damping: PositiveFloat = 0.5
    cut_damping: PositiveFloat = 0.06  # in its place, under --flops
    stride: PositiveInt = 3  # gradients are taken on one batch in this many
    tokens: float = Field(0.5, ge=0, le=1)  # a token weighs its squared gradient to this power
    coupling: float = Field(0.7, ge=0, lt=1)  # how far the correlations between a layer's outputs are trusted
    reach: float = Field(0.25, ge=0, lt=1)  # how far an attention layer's ratio may go from the tower's, towards 0 or 1
    gain: float = Field(1.0, ge=0, le=2)  # how much of the amplitude that a row loses is given back
    iterations: PositiveInt = 8

    kind: ClassVar[str] = "tether"

    def needs(self, budget: Budget) -> set[Need]:
        return {"gram", "gradients", "prompts"} if budget.flops else {"gram", "gradients"}

    def check(self, shapes: Adapter, layers: list[Layer], budget: Budget) -> None:
        if not budget.flops:
            check_zeroing(layers, budget)
        elif not isinstance(shapes, Encoders):
            raise UserError(
                "tether takes --flops for a CLIP, SigLIP or BLIP of transformers' format. Give --sparsity, or first "
                "convert an open_clip model with `vlmprune export --format transformers`."
            )
        else:
            check_untouched(shapes)

    def apply(self, context: Context, budget: Budget) -> None:
        context = replace(context, calibration=context.pairs[: self.pairs])
        keys = {block: digest(context.result, index) for index, block in enumerate(context.blocks)}
        left = [t for t in context.towers if not all(context.cache.has("weights", keys[b]) for b in t.blocks)]
        finished: dict[str, Pair] = {}
        cut = Cut(context.meter, budget.ratio) if budget.flops else None
        with context.model.all_tokens():
            paired = cache(partial(varied_feeds, context, self.images, images=True))
            for tower in context.towers:
                is_read = any(tower.name in other.after for other in left)
                if tower not in left and not is_read:
                    for block in tower.blocks:
                        restore(block, context.cache.held("weights", keys[block]))
                    continue
                sees = tower.name == "vision" or tower.after
                feeds = paired() if sees else varied_feeds(context, self.texts, images=False)
                pair = Pair(context.model, tower, feeds, [finished[name] for name in tower.after if name in finished])
                self._prune(context, pair, cut or budget, keys, is_left=tower in left)
                if is_read:
                    finished[tower.name] = pair
        if cut:
            cut.slice()

    def _prune(self, context: Context, pair: Pair, goal: Budget | Cut, keys: dict[Block, str], is_left: bool) -> None:
        tower, damping = pair.tower, self.cut_damping if isinstance(goal, Cut) else self.damping
        if is_left:
            read = self.pairs, self.images, self.texts, self.stride
            key = digest(context.state, self.code, read, tower.name)  # for any budget
            if (sums := context.cache.get("statistics", key)) is None:
                sums = pair.sensitivity(seed_of(context.seed, tower.name), self.stride).arrays()
                if not all(np.isfinite(each).all() for each in sums.values()):
                    raise UserError(f"The {tower.name} tower is not finite. Check the weights, or use --dtype float32.")
                context.cache.put("statistics", key, sums)
            sensitivity = Sensitivity.of(sums, tower.layers)
            solvers = self._solvers(tower, sensitivity, goal)
        for block in track(tower.blocks, f"Pruning {tower.name}"):
            traces = pair.advance_dense()
            if outcome := (context.cache.get if is_left else context.cache.held)("weights", keys[block]):
                restore(block, outcome)
            else:
                context.cache.put("weights", keys[block], self._fit(block, pair, traces, sensitivity, solvers, damping))
            pair.advance_pruned()

    def _solvers(self, tower: Tower, sensitivity: Sensitivity, goal: Budget | Cut) -> Mapping[Layer, Solver]:
        """A layer that has none is refitted, but loses nothing."""
        if isinstance(goal, Cut):
            return goal.solvers(tower, sensitivity)
        ratios = allocate(tower.layers, sensitivity, goal.ratio, 0 if goal.pattern else self.reach)

        def solve(target: Tensor, g: Spectrum | Tensor, h: Spectrum, budget: Budget) -> Tensor:
            z = nearest_sparse(target, g, h, budget, self.iterations)
            return z * shrinkage(z, target, h) ** self.gain

        return {layer: partial(solve, budget=replace(goal, ratio=ratio)) for layer, ratio in ratios.items()}

    def _fit(
        self,
        block: Block,
        pair: Pair,
        traces: list[Trace],
        sensitivity: Sensitivity,
        solvers: Mapping[Layer, Solver],
        damping: float,
    ) -> Arrays:
        outcome: Arrays = {}
        for group in groups_of(block):
            weights = partial(sensitivity.weights, group, power=self.tokens)
            halves = observe(group, pair.pruned, traces, weights, pair.model.precision)
            kinds = {layer.bias is None: layer for layer in group}
            regressions = {kind: Regression(halves, layer, damping) for kind, layer in kinds.items()}
            for layer in group:
                regression = regressions[layer.bias is None]
                weight = layer.weight + self.correction * regression.step(layer)
                if solve := solvers.get(layer):
                    weight = solve(weight, sensitivity.metric(layer, self.coupling), regression.h)
                bias = None if layer.bias is None else layer.bias + regression.shift(layer, weight)
                outcome |= packed(layer, weight, bias)
                restore(Block(block.module, [layer]), outcome)
        return outcome
