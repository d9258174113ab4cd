"""The importance of heads and channels, with their inputs weighted by the tokens' importance (CIP)."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from vlmprune.baselines.madtp import norm
from vlmprune.baselines.upop import standardise
from vlmprune.models.encoding import Scored
from vlmprune.models.learner import Learner
from vlmprune.models.processes import agreed
from vlmprune.models.structure import Units
from vlmprune.pruning.training.sharding import whole

SAFE = 0.8  # what is at or above this quantile of its own sublayer stays


def token_weights(scored: Scored, cip: bool) -> Tensor:
    """w: 1 for a class token, and Sₙ / ΣS for the others. Without CIP it is 1 for all, as in Wanda."""
    weights = norm(scored.scores * scored.real) if cip else scored.real.float()
    return functional.pad(weights, (scored.first, 0), value=1)


def weighted_squares(x: Tensor, weights: Tensor) -> Tensor:
    """Σₙ wₙ X[n, i]², summed over the samples."""
    with torch.autocast(x.device.type, enabled=False):
        return weights.flatten().float() @ x.flatten(0, 1).float().square()


def channel_scores(weight: Tensor, squares: Tensor) -> Tensor:
    """meanⱼ |W[j, i]| · √(Σₙ wₙ X[n, i]²). The sum may be negative, as MADTP's scores may."""
    return weight.abs().mean(0) * squares.clamp(min=0).sqrt()


def count(units: Units) -> int:
    """Of its channels or, for an attention, its heads."""
    return units.shape[units.kind == "mlp"]


def _as_published(scores: Sequence[Tensor], heads: Tensor) -> Tensor:
    return standardise(torch.cat(list(scores)), heads)


def _on_log_scale(scores: Sequence[Tensor], heads: Tensor) -> Tensor:
    """For a chat model's decoder, and relative to each sublayer's mean. What is gone already comes first.

    A few of its channels score thousands of times the rest. Plain z-scores would put all others near 0, and so half of
    the heads before any channel.
    """
    logs = torch.cat([own.log() - own[own > 0].log().mean() for own in scores])
    live, z = logs.isfinite(), torch.full_like(logs, -1e6)
    z[live] = standardise(logs[live], heads[live])
    return z


class Ranking:
    """Of one mode's heads and channels, standardised apart and sorted together. Each weighs its parameters."""

    def __init__(self, units: Sequence[Units], scores: Sequence[Tensor]) -> None:
        self.sizes = [len(own) for own in scores]
        counts = torch.tensor(self.sizes, device=scores[0].device)
        heads = counts.new_tensor([each.kind != "mlp" for each in units]).bool().repeat_interleave(counts)
        parameters = [sum(x.in_features * x.out_features for x in (*each.inputs, each.output)) for each in units]
        weights = (counts.new_tensor(parameters) // counts).repeat_interleave(counts)
        self.z = (_on_log_scale if units[0].rotary else _as_published)(scores, heads)
        self.sorted, order = self.z.sort(stable=True)
        self.cumulative = weights[order].cumsum(0) / weights.sum().double()
        self.safe = torch.cat([own >= own.quantile(SAFE) for own in self.z.split(self.sizes)])

    def losers(self, ratio: float) -> Sequence[Tensor]:
        """For each sublayer, what lies at or below the place where the cumulative weight is nearest to `ratio`."""
        threshold = self.sorted[(self.cumulative - ratio).abs().argmin()]
        return ((self.z <= threshold) & ~self.safe & (ratio > 0)).split(self.sizes)


class Inputs(nn.Module):
    """The weighted squares of what each output matrix reads, as a mean over the samples since `clear`."""

    sums: Tensor  # for each sublayer its input channels, and then the number of samples

    def __init__(self, model: Learner, units: Sequence[Units], cip: bool) -> None:
        super().__init__()
        self.learner, self.units, self.cip = model, list(units), cip
        self.sizes = [each.output.in_features + 1 for each in units]
        self.register_buffer("sums", torch.zeros(sum(self.sizes), device=model.device))
        self._fresh = torch.zeros_like(self.sums)  # this process's, in the present step
        self._waiting: list[tuple[Tensor, Tensor]] = []

    @contextmanager
    def watching(self, units: Sequence[Units]) -> Iterator[None]:
        """An input waits for the next scores of its tokens: an attention's own layer's, or an MLP's next layer's."""
        sums = dict(zip(self.units, self._fresh.split(self.sizes), strict=True))
        with ExitStack() as hooks:
            for each in units:
                hooks.enter_context(each.output.register_forward_hook(partial(self._hold, sums[each])))
            self.learner.onlooker = self._weigh if units else None
            hooks.callback(setattr, self.learner, "onlooker", None)
            yield
        assert not self._waiting, "the model did not say what these tokens weigh"

    def _hold(self, sums: Tensor, _: object, args: tuple[Tensor], __: object) -> None:
        self._waiting.append((sums, args[0].detach()))

    @torch.no_grad()
    def _weigh(self, scored: Scored) -> None:
        weights = token_weights(scored, self.cip)
        while self._waiting:
            sums, x = self._waiting.pop()
            sums[:-1] += weighted_squares(x, weights)
            sums[-1] += len(x)

    def end_step(self) -> None:
        self.sums += agreed(self._fresh).nan_to_num(0, 0, 0)  # in float16, a step may overflow and be skipped
        self._fresh.zero_()

    def clear(self) -> None:
        self.sums.zero_()

    def squares(self, units: Units) -> Tensor:
        sums = self.sums.split(self.sizes)[self.units.index(units)]
        return sums[:-1] / sums[-1].clamp(min=1e-30)

    def scores(self, units: Units) -> Tensor:
        """A head scores the mean of its channels."""
        return channel_scores(whole(units.output.weight), self.squares(units)).view(count(units), -1).mean(1)
