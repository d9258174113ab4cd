"""How the scores of parameters and of tokens disagree in a dense vision tower, which CoMP starts from."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor

from vlmprune.methods.comp.importance import channel_scores
from vlmprune.models.encoders import Encoders
from vlmprune.models.learner import Example
from vlmprune.models.structure import Units, join_heads

TOP = 0.25  # of the tokens
WEAKEST = 1 / 3  # of the heads


@torch.no_grad()
def interference(model: Encoders, batches: Sequence[Sequence[Example]]) -> dict[str, list[float]]:
    """Percentages for each layer, as docs/comp.md defines them."""
    attentions = [each for each in model.units() if (each.tower, each.kind) == ("vision", "attention")]
    found: dict[Units, list[tuple[Tensor, ...]]] = defaultdict(list)
    inputs: dict[Units, Tensor] = {}

    def hold(units: Units, _: object, args: tuple[Tensor]) -> None:
        inputs[units] = args[0]

    for batch in batches:
        with ExitStack() as hooks, model.precision():
            for each in attentions:
                hooks.enter_context(each.inputs[0].register_forward_pre_hook(partial(hold, each)))
            model.infer(batch)
        for each in attentions:
            found[each].append(_of_images(each, inputs[each], int(model.has_class_token)))
    measured: dict[str, list[float]] = {"overlap": [], "sway": []}
    for each in attentions:
        overlap, squares, influence = (torch.cat(parts).mean(0) for parts in zip(*found[each], strict=True))
        heads = channel_scores(each.output.weight, squares).view(len(influence), -1).mean(1)
        weakest = heads.argsort()[: max(round(WEAKEST * len(heads)), 1)]
        measured["overlap"].append(100 * float(overlap))
        measured["sway"].append(100 * float((influence[weakest] > influence.quantile(0.5)).float().mean()))
    return measured


def _of_images(units: Units, hidden: Tensor, first: int) -> tuple[Tensor, Tensor, Tensor]:
    """For each image: the two sets of tokens' overlap, Wanda's Σₙ X², and each head's part in the tokens' scores."""
    query, key, value = units.heads_of(hidden)
    attention = (query @ key.mT / query.shape[-1] ** 0.5).softmax(-1)
    squares = join_heads(attention @ value).square()
    strongest, head = attention[:, :, first:, first:].max(1)
    by_attention, by_wanda = strongest.sum(1), squares[:, first:] @ units.output.weight.abs().mean(0).square()
    count = max(round(TOP * by_wanda.shape[1]), 1)
    one, other = (scores.argsort(descending=True).argsort() < count for scores in (by_attention, by_wanda))
    influence = strongest.new_zeros(query.shape[:2]).scatter_add(1, head.flatten(1), strongest.flatten(1))
    return (one & other).sum(1) / count, squares.sum(1), influence
