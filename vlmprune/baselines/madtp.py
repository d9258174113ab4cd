"""MADTP (Cao et al., CVPR 2024): every encoder layer drops the tokens below a threshold that a codebook sets."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from vlmprune.core.budget import Budget
from vlmprune.models.base import Adapter, Layer
from vlmprune.models.encoders import Encoders
from vlmprune.models.encoding import Attended, Attention, Flow, Scored
from vlmprune.models.learner import Example, Learner
from vlmprune.models.tokens import TokenPolicy
from vlmprune.pruning.context import Context
from vlmprune.pruning.cost import Meter
from vlmprune.pruning.tokens import WEAKEST, check_untouched
from vlmprune.pruning.training.steering import ROUGHLY, Steered, begin
from vlmprune.pruning.training.step import Pruning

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
        lengths = at.outputs[:, :, 1:].float().norm(dim=-1)
        heads = norm(lengths if at.mask is None else lengths * at.mask[:, None], dim=1)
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
    return flow._replace(hidden=hidden, scores=functional.pad(scores.detach().gather(1, best), (0, 1)))


class DynamicTokens(TokenPolicy):
    """A batch keeps as many tokens as its sample with the most above the threshold, so outputs depend on the batch."""

    codes: PositiveInt = 100
    temperature: NonNegativeFloat = 0  # the higher, the fewer stay; 0 keeps all
    text_temperature: NonNegativeFloat | None = None  # None: the same
    alignment: NonNegativeFloat = 0.1  # the weight of its loss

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
        temperature = self.temperature if place.tower == "vision" else self.for_text
        if not temperature and not place.onlooker:
            return flow
        scores = importance(attended.attention, first, logits, real)
        if place.onlooker:
            place.onlooker(Scored(scores.detach(), real, first))
        above = scores > threshold(scores, logits, real, temperature)[:, None] if temperature else real
        count = int((above & real).sum(1).max())
        if 1 <= count < x.shape[1] - 1:
            return merge(flow, first, scores, real, count)
        return flow._replace(scores=scores.detach())

    @property
    def for_text(self) -> float:
        return self.temperature if self.text_temperature is None else self.text_temperature

    def scaled(self, factor: float) -> TokenPolicy:
        text = self.text_temperature and factor * self.text_temperature
        return self.model_copy(update={"temperature": factor * self.temperature, "text_temperature": text})

    def loss(self, model: Learner, examples: Sequence[Example]) -> Tensor:
        """With the alignment loss."""
        assert isinstance(model, Encoders)
        with model.summaries() as features:
            loss = model.loss(examples)
        if "text" not in features:
            return loss
        vision = features["vision"].unflatten(0, (-1, len(examples))).mean(0)  # over the two images of a pair
        return loss + self.alignment * (1 - torch.cosine_similarity(vision, features["text"], dim=-1)).mean()


class Guided(Steered):
    """MADTP's course, in which the factor is the temperature."""

    def __init__(self, model: Encoders, meter: Meter, settings: "Madtp", ratio: float) -> None:
        super().__init__(model, meter, ratio, settings.adjustments)
        self.settings = settings
        with model.all_tokens():
            self.left = meter.macs() / meter.dense  # by an earlier step

    def adjust(self, part: int) -> float:
        if part == 0 and self.settings.reach == 1:  # else a later step makes up for what this one misses
            self.solve(self.ratio).within_tolerance()  # refuses a budget that is out of reach
        if self.settings.control == "solve":
            progress = min((part + 1) / max(self.settings.ramp * self.adjustments, 1), 1)
            return self.factor_for(1 - self.left * ((1 - self.ratio) / self.left) ** progress, ROUGHLY)
        if part == 0:
            return 1
        gap = self.ratio - self.meter.removed(self.base.scaled(float(self.pressure)))
        move = next(move for least, move in PUBLISHED_MOVES.items() if abs(gap) >= least)
        return max(float(self.pressure) + math.copysign(move, gap), WEAKEST)


class Madtp(Pruning):
    codes: PositiveInt = 100
    alignment: NonNegativeFloat = 0.1
    control: Literal["solve", "published"] = "solve"
    adjustments: PositiveInt = 6  # the parts of the run, between which the temperature is set anew
    ramp: float = Field(default=0.5, ge=0, le=1)  # the share of them in which it approaches the budget

    kind: ClassVar[str] = "madtp"
    encoders_only: ClassVar[bool] = True

    def check(self, shapes: Adapter, layers: list[Layer], budget: Budget) -> None:
        super().check(shapes, layers, budget)
        check_untouched(shapes)

    def apply(self, context: Context, budget: Budget) -> None:
        model = context.model
        assert isinstance(model, Encoders)
        begin(
            model, DynamicTokens(name="madtp", codes=self.codes, alignment=self.alignment, temperature=1), context.seed
        )
        Guided(model, context.meter, self, self.ratio(budget)).run(context, self.train, "Training", self.steps(context))
