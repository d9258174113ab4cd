"""The one count of multiply-accumulates (MACs): those of the products that a pass really executes."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from vlmprune.models.kernels import ONEDNN

Output = TypeVar("Output")
Shape = Sequence[int]


def _attention(query: Shape, key: Shape, value: Shape, *_: Any, **__: Any) -> int:
    """Both products in full, whatever the mask, as PyTorch counts its other kernels and as the papers do."""
    return 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def _linear(x: Shape, weight: Shape, *_: Any, **__: Any) -> int:
    return 2 * math.prod(x) * weight[0]


def _layer_norm(x: Shape, *_: Any, **__: Any) -> int:
    return 2 * 5 * math.prod(x)


class _Counter(TorchDispatchMode):
    """PyTorch's formulas. Its own counter also tracks every module, which takes half as long as a small model."""

    def __init__(self, rules: dict[Any, Any]) -> None:
        super().__init__()
        self.formulas, self.flops = FlopCounterMode(custom_mapping=rules).flop_registry, 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, formula = kwargs or {}, self.formulas.get(func.overloadpacket)
        if formula is None and torch.is_inference_mode_enabled():  # only then do composite operators arrive whole
            with self:
                if (output := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return output
        output = func(*args, **kwargs)
        if formula:
            self.flops += formula(*args, **kwargs, out_val=output)
        return output


@contextmanager
def counting(norms: bool = False) -> Iterator[Callable[[], int]]:
    """Gives a function that returns the MACs so far: of linear layers, convolutions, attention and other products.

    With `norms`, LayerNorm counts 5 an element, as in fvcore, with which the papers count.
    """
    rules: dict[Any, Any] = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention}
    if ONEDNN:
        rules[torch.ops.mkldnn._linear_pointwise] = _linear
    if norms:
        rules[torch.ops.aten.native_layer_norm] = _layer_norm
    with torch.no_grad(), _Counter(rules) as counter:
        yield lambda: counter.flops // 2


def count_macs(run: Callable[[], Output], norms: bool = False) -> tuple[int, Output]:
    with counting(norms) as so_far:
        output = run()
    return so_far(), output
