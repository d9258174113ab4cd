"""The one count of multiply-accumulates (MACs): those of the products that a pass really executes."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any, TypeVar

import torch
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

from vlmprune.core.progress import track
from vlmprune.models.chat import Chat
from vlmprune.models.chat_base import ALL_TOKENS
from vlmprune.models.kernels import ONEDNN
from vlmprune.models.sight import Sight
from vlmprune.models.tokens import TokenPolicy

Output = TypeVar("Output")
Shape = Sequence[int]


def _attention(query: Shape, key: Shape, value: Shape, *_: Any, **__: Any) -> int:
    """Both products in full, whatever the mask, as PyTorch counts its other kernels and as the papers do."""
    return 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def _linear(x: Shape, weight: Shape, *_: Any, **__: Any) -> int:
    return 2 * math.prod(x) * weight[0]


def count_macs(run: Callable[[], Output]) -> tuple[int, Output]:
    """Linear layers, convolutions, attention and other matrix products count. Norms and activations do not."""
    cpu_kernels: dict[Any, Any] = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention}
    if ONEDNN:
        cpu_kernels[torch.ops.mkldnn._linear_pointwise] = _linear
    with FlopCounterMode(display=False, custom_mapping=cpu_kernels) as counter:
        output = run()
    return counter.get_total_flops() // 2, output


@dataclass(frozen=True)
class Prefill:
    """What the language tower spends on one whole prompt, the choice of tokens included."""

    macs: int
    tokens: list[int]  # that each layer reads
    macs_before: int  # of merging and projecting the image's tokens, which count with the vision tower


def prefill_cost(model: Chat, sight: Sight, question: str) -> Prefill:
    tokens: list[int] = []
    with model.precision(), ExitStack() as hooks:
        for layer in model.decoder.layers:
            hooks.enter_context(layer.register_forward_pre_hook(lambda _, args: tokens.append(args[0].shape[1])))
        before, prompt = count_macs(lambda: model.prompt(sight, question))
        macs, _ = count_macs(lambda: model.image_rows().read([prompt]))
    return Prefill(macs, tokens, before)


@dataclass(frozen=True)
class Cost:
    """Means over some prompts."""

    prefill_macs: float
    model_macs: float  # with the vision tower, up to the state that gives the reply's first token
    tokens_by_layer: list[float]


class Meter:
    """Measures policies on the same prompts. An image is encoded once for each size that it is shown at."""

    def __init__(self, model: Chat, images: list[Image.Image], questions: list[str]) -> None:
        self.model, self.prompts = model, list(zip(images, questions, strict=True))
        self._seen: dict[object, tuple[int, list[Sight]]] = {}
        self._costs: dict[TokenPolicy, Cost] = {}

    def removed(self, policy: TokenPolicy) -> float:
        """The share of the dense prefill's MACs."""
        return 1 - self.cost(policy).prefill_macs / self.cost(ALL_TOKENS).prefill_macs

    def cost(self, policy: TokenPolicy) -> Cost:
        if policy not in self._costs:
            self._costs[policy] = self._measure(policy)
        return self._costs[policy]

    def _measure(self, policy: TokenPolicy) -> Cost:
        self.model.follow(policy)
        prefills, totals = [], []
        for image, question in track(self.prompts, f"Counting MACs with {policy.keep:.1%} kept"):
            pictures = self.model.pictures([image])
            key = id(image), len(pictures.tokens[0]), policy.looks
            if key not in self._seen:
                with self.model.precision():
                    self._seen[key] = count_macs(partial(self.model.see, pictures))
            vision, (sight,) = self._seen[key]
            prefills.append(prefill_cost(self.model, sight, question))
            totals.append(vision + prefills[-1].macs_before + prefills[-1].macs)
        layers = zip(*(prefill.tokens for prefill in prefills), strict=True)
        return Cost(fmean(prefill.macs for prefill in prefills), fmean(totals), [round(fmean(n), 1) for n in layers])
