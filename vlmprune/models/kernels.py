"""Float32 products on a CPU, through the faster of the two libraries that PyTorch ships.

PyTorch gives them to MKL, which does not use AVX-512 on AMD's processors. oneDNN does, at the same precision.
On Intel's, MKL is as fast, and needs no transposed copies for a backward pass.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "Intel" not in str(torch.cpu.get_capabilities().get("cpu_name"))
)
SMALL = 256 * 256  # below this many weights a matrix, watching every operation costs more than oneDNN saves


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input · weightᵀ + bias, as `torch.nn.functional.linear`."""
    tensors = [input, weight] if bias is None else [input, weight, bias]
    plain = all(t.is_cpu and t.dtype == torch.float32 and t.numel() and t.layout == torch.strided for t in tensors)
    usual = input.dim() > 1 and weight.dim() == 2 and (bias is None or bias.shape == weight.shape[:1])
    if not (ONEDNN and plain and usual):
        return functional.linear(input, weight, bias)
    tracked = torch.is_grad_enabled() and any(t.requires_grad for t in tensors)
    return (_WithGradient.apply if tracked else _onednn)(input, weight, bias)


def _onednn(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    bias = None if bias is None else bias.contiguous()  # the operator ignores its strides
    return torch.ops.mkldnn._linear_pointwise(input, weight.contiguous(), bias, "none", [], "")


class _WithGradient(torch.autograd.Function):
    """The operator has none of its own."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(input, weight)
        return _onednn(input, weight, bias).detach()  # a view could not be changed in place

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (input, weight), wanted, rows = ctx.saved_tensors, ctx.needs_input_grad, gradient.flatten(0, -2)
        return (
            _onednn(gradient, weight.T) if wanted[0] else None,
            _onednn(rows.T, input.flatten(0, -2).T) if wanted[1] else None,
            rows.sum(0) if wanted[2] else None,
        )


class _FastLinear(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return (linear if func is functional.linear else func)(*args, **(kwargs or {}))


@contextmanager
def computing(device: torch.device, dtype: torch.dtype, largest: int = SMALL) -> Iterator[None]:
    """Run the passes of a model in `dtype`. `largest` is the size of its largest matrix."""
    exact = dtype == torch.float32
    with (
        # A cast that was cached without gradient, as in choosing tokens, would cut its weight off from training.
        torch.autocast(device.type, dtype, enabled=not exact, cache_enabled=False),
        _FastLinear() if ONEDNN and exact and device.type == "cpu" and largest >= SMALL else nullcontext(),
    ):
        yield
