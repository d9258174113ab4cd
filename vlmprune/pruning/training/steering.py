"""Training under a token policy whose MACs move with the weights, while it is steered to the budget."""

import torch
from torch import Tensor

from vlmprune.models.learner import Learner
from vlmprune.models.tokens import TokenPolicy
from vlmprune.pruning.context import Context
from vlmprune.pruning.cost import Meter, meets
from vlmprune.pruning.tokens import CLOSE_ENOUGH, Attempts, home_in
from vlmprune.pruning.training.course import Course, Schedule, spaced
from vlmprune.pruning.training.loop import train

ROUGHLY = 0.03  # of the MACs: close enough while the weights still move


def begin(model: Learner, policy: TokenPolicy, seed: int) -> None:
    """Follow a policy whose own weights are drawn by this seed."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        model.follow(policy)


class Steered(Course):
    """The model's policy is scaled by one factor, which is set anew for each of `adjustments` parts of the run."""

    pressure: Tensor  # the factor in training
    landed: Tensor  # the factor at which the weights of the last check meet the budget

    def __init__(self, model: Learner, meter: Meter, ratio: float, adjustments: int = 3) -> None:
        super().__init__(model, meter)
        self.base, self.ratio, self.adjustments = model.policy, ratio, adjustments
        self.codebook = model.policy_weights
        for name in ("pressure", "landed"):
            self.register_buffer(name, torch.ones((), dtype=torch.float64, device=model.device))
        self._factors: dict[TokenPolicy, float] = {}

    def run(self, context: Context, schedule: Schedule, phase: str, steps: int) -> None:
        """Train, and leave the model at its budget."""
        if steps:
            self.codebook.requires_grad_()
            train(context, self, schedule, phase, steps)
            self.codebook.requires_grad_(False)
        else:
            self.settle()
        self.learner.follow(self.base.scaled(float(self.landed)))

    def before(self, step: int, steps: int) -> None:
        if step == 0 or step - 1 in spaced(self.adjustments, steps):
            self.pressure.fill_(self.adjust(step * self.adjustments // steps))
        self.learner.follow(self.base.scaled(float(self.pressure)))

    def adjust(self, part: int) -> float:
        return self.factor_for(self.ratio, ROUGHLY)

    def settle(self) -> None:
        self.learner.follow(self.base.scaled(float(self.landed.fill_(self.factor_for(self.ratio)))))

    def macs(self) -> float:
        return self.meter.macs()

    def fits(self, macs: float) -> bool:
        return meets(1 - macs / self.meter.dense, self.ratio)

    def factor_for(self, ratio: float, close_enough: float = CLOSE_ENOUGH) -> float:
        nearest = self.solve(ratio, close_enough).nearest()
        return self._factors[nearest]

    def solve(self, ratio: float, close_enough: float = CLOSE_ENOUGH) -> Attempts:
        attempts, self._factors = Attempts(self.meter, ratio, close_enough), {}

        def excess(factor: float) -> float:
            self._factors.setdefault(policy := self.base.scaled(factor), factor)
            return attempts.excess(policy)

        home_in(excess, float(self.pressure))
        return attempts
