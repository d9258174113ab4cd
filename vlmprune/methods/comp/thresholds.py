"""The levels of all modes, the masks and the token policy that follow from them, and the MACs that they leave."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from vlmprune.methods.comp.importance import Ranking, count
from vlmprune.methods.comp.modes import Mode, at_levels, find_modes
from vlmprune.models.learner import Learner
from vlmprune.models.processes import agreed
from vlmprune.models.structure import Masks
from vlmprune.models.tokens import TokenPolicy
from vlmprune.pruning.cost import Meter

Levels = dict[str, float]  # by mode
Rankings = Mapping[str, Ranking]  # of the parameter modes that move


class Thresholds(nn.Module):
    """Masked units still run, so the MACs left are those counted less each sublayer's masked share."""

    values: Tensor  # the levels
    counted: Tensor  # under the present policy: all the MACs, and then each sublayer's
    reads: Tensor  # how many examples have been run for the search's sake

    def __init__(self, model: Learner, meter: Meter) -> None:
        super().__init__()
        self.learner, self.meter = model, meter
        self.masks = masks = Masks(model.units()).requires_grad_(False)
        self.modes = {mode.name: mode for mode in find_modes(meter, masks.units)}
        both = zip(masks.units, masks.heads, masks.dimensions, strict=True)
        self.mask = {each: channels if each.kind == "mlp" else heads for each, heads, channels in both}
        initial = {"values": [mode.start for mode in self.modes.values()], "counted": [0] * (len(self.mask) + 1)}
        for name, value in (initial | {"reads": [0]}).items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float64, device=model.device))

    @property
    def levels(self) -> Levels:
        return dict(zip(self.modes, self.values.tolist(), strict=True))

    def follow(self) -> None:
        self.learner.follow(at_levels(self.learner.policy, self.levels))

    def settle_on(self, levels: Levels, counted: Tensor) -> None:
        self.values.copy_(self.values.new_tensor([levels[name] for name in self.modes]))
        self.counted.copy_(counted)
        self.follow()

    def measure(self, policy: TokenPolicy) -> Tensor:
        """The model follows this policy from now on."""
        self.learner.follow(policy)
        self.reads += self.meter.count
        total, parts = self.meter.by_sublayer(self.masks.units)
        return agreed(self.counted.new_tensor([total, *parts]))

    def macs(self, counted: Tensor, levels: Levels, rankings: Rankings) -> float:
        """Once the rankings' losers at these levels are gone too."""
        gone = {each: mask == 0 for each, mask in self.mask.items()}
        for name, ranking in rankings.items():
            for each, lost in zip(self.modes[name].units, ranking.losers(levels[name]), strict=True):
                gone[each] |= lost
        return float(counted[0] - counted[1:] @ torch.stack([own.double().mean() for own in gone.values()]))

    def macs_of(self, mode: Mode) -> float:
        """What is left in the sublayers that it works on."""
        spent = dict(zip(self.mask, self.counted[1:].tolist(), strict=True))
        return mode.part * sum(spent[each] * float(self.mask[each].mean()) for each in mode.units)

    def fade(self, rankings: Rankings, value: float) -> None:
        """Losers take this value, and winners return to 1. A 0 stays."""
        for name, ranking in rankings.items():
            for each, lost in zip(self.modes[name].units, ranking.losers(self.levels[name]), strict=True):
                self.mask[each].copy_(torch.where(lost, value, 1) * (self.mask[each] > 0))

    def fewest_macs(self) -> float:
        """With every mode at its top. Any ranking leaves as much of each sublayer."""
        tops, device = {name: mode.top for name, mode in self.modes.items()}, self.learner.device
        rankings = {
            name: Ranking(mode.units, [torch.arange(count(each), device=device).float() for each in mode.units])
            for name, mode in self.modes.items()
            if not mode.of_tokens
        }
        return self.macs(self.measure(at_levels(self.learner.policy, tops)), tops, rankings)
