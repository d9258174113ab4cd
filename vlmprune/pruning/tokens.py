"""The token step: set a policy's `keep` so that the model meets a MAC target."""

import math
from collections.abc import Callable
from typing import Any

from vlmprune.core.budget import MAC_TOLERANCE, Budget
from vlmprune.core.errors import UserError
from vlmprune.core.plugins import is_foreign
from vlmprune.core.recipe import spell_out
from vlmprune.core.schema import Strict, check
from vlmprune.models.base import Adapter, Layer
from vlmprune.models.learner import Learner
from vlmprune.models.tokens import TokenPolicy
from vlmprune.pruning.context import Context
from vlmprune.pruning.cost import Meter, meets
from vlmprune.pruning.parts import Need

CLOSE_ENOUGH = 0.005  # ends a search early
WEAKEST, STRONGEST = 1e-4, 1e6  # of the factors that are tried


class Settings(Strict):
    policy: Any


class Tokens:
    def __init__(self, entry: dict[str, Any], where: str) -> None:
        given = spell_out(check(Settings, entry, where).policy)
        if "keep" in given:
            raise UserError(f"{where}: 'keep' follows from --flops. Leave it out.")
        self.policy = TokenPolicy.read(given, f"{where}, policy")
        if self.policy.thins:
            raise UserError(f"{where}: {self.policy.name} is trained, so it is a kind of step, not a policy.")

    def describe(self) -> dict[str, Any]:
        return {"kind": "tokens", "policy": self.policy.model_dump(exclude={"keep"})}

    @property
    def code(self) -> str:
        return self.policy.code

    @property
    def foreign(self) -> bool:
        return is_foreign(type(self.policy))

    def needs(self, budget: Budget) -> set[Need]:
        return {"prompts"}

    def check(self, shapes: Adapter, layers: list[Layer], budget: Budget) -> None:
        name = self.policy.name
        if not budget.flops:
            raise UserError(f"{name} removes tokens, not weights. Its budget is `vlmprune prune --flops`.")
        if not isinstance(shapes, Learner):
            raise UserError(f"{name} needs a CLIP, SigLIP, BLIP or chat model of transformers' format.")
        check_untouched(shapes)
        shapes.check_policy(self.policy)

    def apply(self, context: Context, budget: Budget) -> None:
        context.meter.model.follow(search(context.meter, self.policy, budget.ratio).within_tolerance())


def check_untouched(shapes: Adapter) -> None:
    if shapes.policy_code:
        raise UserError(f"{shapes.checkpoint.name} drops tokens already. Start from the model that it was made of.")


class Attempts:
    """The policies that were tried for a budget."""

    def __init__(self, meter: Meter, ratio: float, close_enough: float = CLOSE_ENOUGH) -> None:
        self.meter, self.ratio, self.close_enough = meter, ratio, close_enough
        self.removed: dict[TokenPolicy, float] = {}

    def excess(self, policy: TokenPolicy) -> float:
        """MACs over the target, as a share of it."""
        if policy not in self.removed:
            self.removed[policy] = self.meter.removed(policy)
        share = (self.ratio - self.removed[policy]) / (1 - self.ratio)
        return share if abs(share) > self.close_enough else 0

    def nearest(self) -> TokenPolicy:
        return min(self.removed, key=lambda policy: abs(self.removed[policy] - self.ratio))

    def within_tolerance(self) -> TokenPolicy:
        best, wanted, reached = self.nearest(), self.ratio, self.removed.values()
        if meets(self.removed[best], wanted):
            return best
        if max(reached) < wanted:
            raise UserError(
                f"{best.name} can remove at most {max(reached):.1%} of {self.meter.counted}, not {wanted:.1%}: "
                "the rest goes to the tokens that it must keep, and to what runs before they are chosen. Ask for less."
            )
        if min(reached) > wanted:
            raise UserError(f"{best.name} removes at least {min(reached):.1%} of {self.meter.counted}. Ask for more.")
        more = min(each for each in reached if each > wanted)
        less = max(each for each in reached if each < wanted)
        raise UserError(
            f"{best.name} removes tokens in steps too large to come within {MAC_TOLERANCE:.0%} of {wanted:g}. "
            f"Ask for {' or '.join(f'{each:.3f}' for each in (less, more) if each > 0)}."
        )


def close_in(excess: Callable[[float], float], one: float, other: float, precision: float) -> None:
    """Ask for values ever nearer to a zero between the two."""
    from scipy.optimize import brentq

    if excess(one) * excess(other) < 0:
        brentq(excess, one, other, xtol=precision)


def home_in(excess: Callable[[float], float], factor: float) -> None:
    """The same, for an excess that falls as a factor grows: walk from this one in growing steps, and close in."""

    def of_log(log: float) -> float:
        return excess(math.exp(log))

    near, far, step = math.log(factor), math.log(factor), 0.5
    while of_log(near) * of_log(far) > 0:
        further = min(max(far + math.copysign(step, of_log(far)), math.log(WEAKEST)), math.log(STRONGEST))
        if further == far:
            break
        near, far, step = far, further, 2 * step
    close_in(of_log, near, far, precision=1e-4)


def search(meter: Meter, policy: TokenPolicy, ratio: float) -> Attempts:
    """For the `keep` that removes `ratio` of the MACs."""
    attempts, tokens = Attempts(meter, ratio), max(tower.tokens for tower in meter.model.towers.values())
    close_in(lambda keep: attempts.excess(policy.model_copy(update={"keep": keep})), 0.0, 1.0, 0.5 / tokens)
    return attempts
