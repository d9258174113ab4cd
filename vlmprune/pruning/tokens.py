"""The token step: set a policy's `keep` so that the language tower's prefill meets a MAC target."""

from typing import Any

from vlmprune.core.budget import Budget
from vlmprune.core.errors import UserError
from vlmprune.core.recipe import spell_out
from vlmprune.core.schema import Strict, check
from vlmprune.models.base import Adapter, Layer
from vlmprune.models.chat import Chat
from vlmprune.models.chat_base import ALL_TOKENS
from vlmprune.models.tokens import TokenPolicy
from vlmprune.pruning.context import Context
from vlmprune.pruning.cost import Meter
from vlmprune.pruning.parts import Need

TOLERANCE = 0.02  # of the MACs that are to be left
CLOSE_ENOUGH = 0.005  # ends the search early


class Settings(Strict):
    policy: Any


class Tokens:
    def __init__(self, entry: dict[str, Any], where: str) -> None:
        given = spell_out(check(Settings, entry, where).policy)
        if "keep" in given:
            raise UserError(f"{where}: 'keep' follows from --flops. Leave it out.")
        self.policy = TokenPolicy.read(given, f"{where}, policy")

    def describe(self) -> dict[str, Any]:
        return {"kind": "tokens", "policy": self.policy.model_dump(exclude={"keep"})}

    @property
    def code(self) -> str:
        return self.policy.code

    def needs(self, budget: Budget) -> set[Need]:
        return {"prompts"}

    def check(self, shapes: Adapter, layers: list[Layer], budget: Budget) -> None:
        name = self.policy.name
        if not budget.flops:
            raise UserError(f"{name} removes tokens, not weights. Its budget is `vlmprune prune --flops`.")
        if not isinstance(shapes, Chat):
            raise UserError(f"{name} drops a chat model's image tokens, but {shapes.checkpoint.name} is no chat model.")
        if shapes.policy_code:
            raise UserError(f"{shapes.checkpoint.name} drops tokens already. Start from the model that it was made of.")
        shapes.check_policy(self.policy)

    def apply(self, context: Context, budget: Budget) -> None:
        model, texts = context.model, context.pairs.texts
        assert isinstance(model, Chat) and texts is not None
        meter = Meter(model, list(context.pairs.images(model.image_size)), texts)
        tried = search(meter, self.policy, budget.ratio)
        nearest = tried[0]
        if abs(meter.removed(nearest) - budget.ratio) > TOLERANCE * (1 - budget.ratio):
            raise UserError(_why_not(self.policy.name, budget.ratio, [meter.removed(each) for each in tried]))
        context.costs |= {"dense": vars(meter.cost(ALL_TOKENS)), "pruned": vars(meter.cost(nearest))}
        model.follow(nearest)


def search(meter: Meter, policy: TokenPolicy, ratio: float) -> list[TokenPolicy]:
    """The policy at each `keep` that was tried, the nearest to removing `ratio` of the MACs first."""
    from scipy.optimize import brentq

    tried: dict[float, TokenPolicy] = {}

    def excess(keep: float) -> float:
        """MACs over the target, as a share of it."""
        tried[keep] = policy.model_copy(update={"keep": keep})
        share = (ratio - meter.removed(tried[keep])) / (1 - ratio)
        return share if abs(share) > CLOSE_ENOUGH else 0

    if excess(0.0) < 0 < excess(1.0):
        brentq(excess, 0, 1, xtol=0.5 / max(meter.cost(ALL_TOKENS).tokens_by_layer))
    return sorted(tried.values(), key=lambda each: abs(meter.removed(each) - ratio))


def _why_not(name: str, wanted: float, reached: list[float]) -> str:
    if max(reached) < wanted:
        return (
            f"{name} can remove at most {max(reached):.1%} of the prefill's MACs on these prompts, not {wanted:.1%}: "
            "the rest goes to text, and to any layers before its first drop. Ask for less."
        )
    more = min(each for each in reached if each > wanted)
    less = max((each for each in reached if each < wanted), default=0)
    nearest = " or ".join(f"{each:.3f}" for each in (less, more) if each > 0)
    return f"{name} removes tokens in steps too large to come within {TOLERANCE:.0%} of {wanted:g}. Ask for {nearest}."
