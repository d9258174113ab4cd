"""Heads, head dimensions and MLP channels: masking them, and slicing them out of the matrices."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from vlmprune.models.base import Kind


@dataclass(frozen=True)
class Sublayer:
    """An attention or an MLP, by the names of its linear modules within a block."""

    kind: Kind
    inputs: Sequence[str]  # q, k and v, or one module with all three; or what widens an MLP. The first runs first
    output: str
    rotary: bool = False  # RoPE pairs a head's dimensions, so only whole heads can go


@dataclass(frozen=True, eq=False)
class Units:
    """A sublayer's inner dimensions, as a grid of heads by width.

    An MLP is one head, as wide as it has channels. Heads that share their keys count as one.
    """

    name: str  # of its output module
    tower: str
    kind: Kind
    owner: Any  # the module that knows how wide a head is
    inputs: Sequence[nn.Linear]
    output: nn.Linear
    rotary: bool

    @property
    def shape(self) -> tuple[int, int]:
        rows = self.inputs[-1].out_features // self._stacked
        if self.kind == "mlp":
            return 1, rows
        width = getattr(self.owner, "head_dim", None) or self.owner.attention_head_size
        return rows // width, width

    @property
    def _stacked(self) -> int:
        return 3 if self.kind != "mlp" and len(self.inputs) == 1 else 1

    def heads_of(self, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Self-attention's queries, keys and values, each (rows, heads, tokens, width)."""
        parts = [part for linear in self.inputs for part in linear(hidden).chunk(self._stacked, -1)]
        query, key, value = (split_heads(part, self.shape[1]) for part in parts)
        return query, key, value

    def by_row(self, grid: Tensor, linear: nn.Linear) -> Tensor:
        """The grid's entry for each row of an input matrix."""
        return _spread(grid, linear.out_features // self._stacked).repeat(self._stacked)

    def by_column(self, grid: Tensor) -> Tensor:
        return _spread(grid, self.output.in_features)

    @torch.no_grad()
    def keep(self, heads: Tensor, dimensions: Tensor) -> None:
        """Slice out all else. The queries make up for the scale of narrower heads, so no output changes."""
        before, grid = self.shape[1], torch.zeros(self.shape, dtype=torch.bool, device="cpu")
        grid[heads[:, None].cpu(), dimensions.cpu()] = True
        for linear in self.inputs:
            _select(linear, 0, self.by_row(grid, linear))
        _select(self.output, 1, self.by_column(grid))
        if self.kind == "mlp":
            return
        width = len(dimensions)
        for parameter in self.inputs[0].parameters():
            parameter[: self.output.in_features] *= (width / before) ** 0.5
        sizes = {"head_dim": width, "attention_head_size": width, "all_head_size": self.output.in_features}
        for name, value in (sizes | {"scale": width**-0.5}).items():
            if hasattr(self.owner, name):
                setattr(self.owner, name, value)


def find_units(model: nn.Module, tower: str, prefix: str, sublayers: Sequence[Sublayer]) -> list[Units]:
    def units(block: str, each: Sublayer) -> Units:
        names = [f"{block}.{name}" for name in (each.inputs[0].rpartition(".")[0], *each.inputs, each.output)]
        modules: list[Any] = [model.get_submodule(name) for name in names]
        return Units(names[-1], tower, each.kind, modules[0], modules[1:-1], modules[-1], each.rotary)

    blocks = [f"{prefix}.{name}" for name, _ in model.get_submodule(prefix).named_children()]
    return [units(block, each) for block in blocks for each in sublayers]


def split_heads(x: Tensor, width: int) -> Tensor:
    return x.unflatten(-1, (-1, width)).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


class Masks(nn.Module):
    """Factors that start at 1. A dimension's multiplies Q, K and V in every head, or a channel before its activation.

    A head's multiplies its attention probabilities, and so its output and the token scores; or else its Q, K and V.
    """

    def __init__(self, units: Sequence[Units]) -> None:
        super().__init__()
        self.units = list(units)
        self.heads, self.dimensions = (
            nn.ParameterList(each.output.weight.new_ones(each.shape[axis]) for each in units) for axis in (0, 1)
        )

    @contextmanager
    def applied(self, after_softmax: bool = True) -> Iterator[None]:
        with ExitStack() as hooks:
            for each, heads, dimensions in zip(self.units, self.heads, self.dimensions, strict=True):
                mask_rows = partial(_mask_rows, each, None if after_softmax else heads, dimensions)
                for linear in each.inputs:
                    hooks.enter_context(linear.register_forward_hook(mask_rows))
                if each.kind != "mlp" and after_softmax:
                    hooks.enter_context(each.output.register_forward_pre_hook(partial(_mask_heads, each, heads)))
                    vars(each.output)["head_mask"] = heads
                    hooks.callback(vars(each.output).pop, "head_mask")
            yield

    def slice(self) -> None:
        """Remove what is masked with 0. The masks fit the model no longer."""
        for each, heads, dimensions in zip(self.units, self.heads, self.dimensions, strict=True):
            assert set(torch.cat([heads, dimensions]).tolist()) <= {0, 1}, "a soft mask cannot be sliced"
            assert heads.any() and dimensions.any(), "something must be left of every sublayer"
            assert dimensions.all() or not each.rotary, "RoPE needs all of a head's dimensions"
            each.keep(heads.nonzero()[:, 0], dimensions.nonzero()[:, 0])


def head_mask(output: nn.Module) -> Tensor | None:
    """What multiplies the probabilities of the attention that ends in this matrix, if anything does."""
    return vars(output).get("head_mask")


def _mask_rows(
    units: Units, heads: Tensor | None, dimensions: Tensor, linear: nn.Linear, _: object, x: Tensor
) -> Tensor:
    grid = dimensions.expand(units.shape) if heads is None else heads.outer(dimensions)
    return x * units.by_row(grid, linear).to(x.dtype)


def _mask_heads(units: Units, heads: Tensor, _: object, args: tuple[Tensor]) -> Tensor:
    return args[0] * units.by_column(heads[:, None].expand(units.shape)).to(args[0].dtype)


def _spread(grid: Tensor, size: int) -> Tensor:
    return grid[:, None].expand(-1, size // grid.numel(), -1).flatten()


def _select(linear: nn.Linear, axis: int, kept: Tensor) -> None:
    index = kept.nonzero()[:, 0].to(linear.weight.device)
    for name, parameter in list(linear.named_parameters()):
        if axis < parameter.ndim:
            setattr(linear, name, nn.Parameter(parameter.index_select(axis, index), parameter.requires_grad))
    linear.out_features, linear.in_features = linear.weight.shape
