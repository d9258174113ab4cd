"""MADTP (Cao et al., CVPR 2024): every encoder layer drops the tokens below a threshold that a codebook sets."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from vlmprune.core.budget import Budget
from vlmprune.models.base import Adapter, Layer
from vlmprune.models.encoders import Encoders
from vlmprune.models.encoding import Attended, Attention, Flow
from vlmprune.models.learner import Example
from vlmprune.models.tokens import TokenPolicy
from vlmprune.pruning.context import Context
from vlmprune.pruning.cost import Meter, meets
from vlmprune.pruning.tokens import Attempts, check_untouched
from vlmprune.pruning.training.course import Course, spaced
from vlmprune.pruning.training.loop import train
from vlmprune.pruning.training.step import Trained

COLDEST, HOTTEST = 1e-4, 1e6
# The authors' control on NLVR2: by how much T moves if the GMACs, of a dense 132.54, are off by more than so many.
PUBLISHED_MOVES = {30 / 132.54: 1, 10 / 132.54: 0.5, 5 / 132.54: 0.25, 1 / 132.54: 0.1, 0: 0.01}


class Codebook(nn.Module):
    """For CLIP and SigLIP, whose towers share no space, each layer maps its tokens to the codes' width."""

    def __init__(self, model: Encoders, codes: int) -> None:
        super().__init__()
        widths = {name: model.towers[name].layers[0].weight.shape[1] for name in model.encoders}
        width = widths.get("text", widths["vision"])
        self.codes = nn.Parameter(torch.randn(codes, width))
        apart = not any(layer.reads_context for layer in model.layers) or len({*widths.values()}) > 1
        self.maps = nn.ModuleDict(
            {
                name: nn.ModuleList(nn.Linear(own, width, bias=False) for _ in model.towers[name].blocks)
                for name, own in widths.items()
                if apart
            }
        )


def norm(values: Tensor, dim: int = -1) -> Tensor:
    return values / (values.sum(dim, keepdim=True) + 1e-8)


def importance(at: Attention, first: int, logits: Tensor, real: Tensor) -> Tensor:
    """S. Without a class token, its term is left out."""
    terms = [norm(at.received[:, first:] * real), norm(logits.amax(-1) * real)]
    if first:
        heads = norm(at.outputs[:, :, 1:].float().norm(dim=-1), dim=1)
        terms.append((at.from_first[:, :, 1:] * heads).sum(1) * real)
    return torch.stack(terms).mean(0)


def over_tokens(logits: Tensor, real: Tensor) -> Tensor:
    """(rows, codes, tokens): the softmax over the real tokens."""
    return logits.mT.masked_fill(~real[:, None], torch.finfo(logits.dtype).min).softmax(-1)


def threshold(scores: Tensor, logits: Tensor, real: Tensor, temperature: float) -> Tensor:
    return (over_tokens(logits / temperature, real) * scores[:, None]).sum(-1).amin(1)


def merge(flow: Flow, first: int, scores: Tensor, real: Tensor, count: int) -> Flow:
    """The pooled token, the `count` best in their order, and the mean of the others weighted by their scores."""
    best = scores.masked_fill(~real, -torch.inf).topk(count).indices.sort().values
    others = real.scatter(1, best, False)
    merged = norm(scores * others)[:, None].to(flow.hidden.dtype) @ flow.hidden[:, first:]
    rows, kept = torch.arange(len(best), device=best.device)[:, None], functional.pad(best + first, (first, 0))
    hidden = torch.cat([flow.hidden[rows, kept], merged.to(flow.hidden.dtype)], 1)
    if flow.real is not None:
        flow = flow._replace(real=torch.cat([flow.real[rows, kept], others.any(1, keepdim=True)], 1))
    if flow.places is not None:  # it may be read only after the last of its members
        last = (flow.places[:, first:] * others).amax(1, keepdim=True).where(others.any(1, keepdim=True), 1 << 30)
        flow = flow._replace(places=torch.cat([flow.places[rows, kept], last], 1))
    return flow._replace(hidden=hidden)


class DynamicTokens(TokenPolicy):
    """A batch keeps as many tokens as its sample with the most above the threshold, so outputs depend on the batch."""

    codes: PositiveInt = 100
    temperature: NonNegativeFloat = 0  # the higher, the fewer stay; 0 keeps all

    for_chat = False
    for_encoders = True
    thins = True

    def weights(self, model: Any) -> nn.Module:
        return Codebook(model, self.codes)

    def thin(self, attended: Attended) -> Flow:
        flow, place = attended.flow, attended.place
        first, codes, maps = place.first, place.weights.codes, place.weights.maps
        x = attended.entering[:, first:]
        real = x.new_ones(x.shape[:2], dtype=torch.bool) if flow.real is None else flow.real[:, first:]
        mapping = maps[place.tower][place.layer] if maps else None
        logits = functional.linear(x, codes if mapping is None else codes @ mapping.weight).float()  # G
        if torch.is_grad_enabled():  # only the alignment loss reads F
            features = over_tokens(logits / codes.shape[1] ** 0.5, real).to(x.dtype) @ x
            features = (features if mapping is None else mapping(features)).float()
            flow = flow._replace(summary=features if flow.summary is None else flow.summary + features)
        if not self.temperature:
            return flow
        scores = importance(attended.attention, first, logits, real)
        above = scores > threshold(scores, logits, real, self.temperature)[:, None]
        count = int((above & real).sum(1).max())
        return merge(flow, first, scores, real, count) if 1 <= count < x.shape[1] - 1 else flow


class Guided(Course):
    """The task's loss with the alignment loss, while the temperature is steered to the budget."""

    temperature: Tensor
    landed: Tensor  # the temperature at which the weights of the last check meet the budget

    def __init__(self, model: Encoders, meter: Meter, settings: "Madtp", ratio: float) -> None:
        super().__init__(model, meter)
        self.encoders, self.settings, self.ratio = model, settings, ratio
        self.codebook = model.policy_weights.requires_grad_()
        for name in ("temperature", "landed"):
            self.register_buffer(name, torch.ones((), dtype=torch.float64, device=model.device))

    def before(self, step: int, steps: int) -> None:
        due = step - 1 in spaced(self.settings.adjustments, steps)
        if step == 0 or (due and self.settings.control == "solve"):  # the first refuses a budget that is out of reach
            solved = self._solve(strict=step == 0)
            self.temperature.fill_(solved if self.settings.control == "solve" else 1)
        elif due:
            gap = self.ratio - self.meter.removed(self.at(self.temperature))
            move = next(move for least, move in PUBLISHED_MOVES.items() if abs(gap) >= least)
            self.temperature.add_(math.copysign(move, gap)).clamp_(min=COLDEST)
        self.learner.follow(self.at(self.temperature))

    def loss(self, examples: Sequence[Example]) -> Tensor:
        with self.encoders.summaries() as features:
            loss = self.learner.loss(examples)
        if "text" not in features:
            return loss
        vision = features["vision"].unflatten(0, (-1, len(examples))).mean(0)  # over the two images of a pair
        return loss + self.settings.alignment * (1 - torch.cosine_similarity(vision, features["text"], dim=-1)).mean()

    def settle(self) -> None:
        self.learner.follow(self.at(self.landed.fill_(self._solve(strict=False))))

    def macs(self) -> float:
        return self.meter.macs()

    def fits(self, macs: float) -> bool:
        return meets(1 - macs / self.meter.dense, self.ratio)

    def at(self, temperature: Tensor | float) -> TokenPolicy:
        return self.learner.policy.model_copy(update={"temperature": float(temperature)})

    def _solve(self, strict: bool) -> float:
        """Walk from the present temperature in growing steps until the budget is passed, and then close in."""
        attempts, step = Attempts(self.meter, self.ratio), 0.25

        def excess(log: float) -> float:
            return attempts.excess(self.at(math.exp(log)))

        near = far = math.log(self.temperature)
        while excess(near) * excess(far) > 0:
            further = min(max(far + math.copysign(step, excess(far)), math.log(COLDEST)), math.log(HOTTEST))
            if further == far:
                break
            near, far, step = far, further, 2 * step
        attempts.close_in(excess, near, far, precision=1e-4)
        best: Any = attempts.within_tolerance() if strict else attempts.nearest()
        return float(best.temperature)


class Madtp(Trained):
    codes: PositiveInt = 100
    alignment: NonNegativeFloat = 0.1
    control: Literal["solve", "published"] = "solve"
    adjustments: PositiveInt = 5  # the parts of the run, between which the temperature is set anew

    kind: ClassVar[str] = "madtp"
    encoders_only: ClassVar[bool] = True

    def check(self, shapes: Adapter, layers: list[Layer], budget: Budget) -> None:
        super().check(shapes, layers, budget)
        check_untouched(shapes)

    def apply(self, context: Context, budget: Budget) -> None:
        model = context.model
        assert isinstance(model, Encoders)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(context.seed)
            model.follow(DynamicTokens(name="madtp", codes=self.codes))
        course = Guided(model, context.meter, self, budget.ratio)
        train(context, course, self.train, "Training", self.train.steps(context.lessons))
        model.policy_weights.requires_grad_(False)
        model.follow(course.at(course.landed))
