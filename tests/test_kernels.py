"""The fast CPU product against PyTorch's own. It is forced on, as oneDNN runs on any x86 processor."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from vlmprune.models import kernels

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch has no oneDNN")
CPU = torch.device("cpu")


@pytest.fixture(autouse=True, scope="module")
def forced():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "ONEDNN", True)
        yield


def laid_out(shape, layout):
    if layout == "sliced":
        return torch.randn(*shape[:-1], 2 * shape[-1] + 1)[..., 1::2]
    if layout == "repeated":
        return torch.randn(shape[-1]).expand(shape)
    axes = list(reversed(range(len(shape))))
    return torch.randn(shape[::-1]).permute(axes) if layout == "transposed" else torch.randn(shape)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    leading=st.lists(st.integers(0, 5), max_size=3),
    inputs=st.integers(1, 70),
    outputs=st.integers(1, 70),
    layouts=st.tuples(*[st.sampled_from(["plain", "sliced", "transposed", "repeated"])] * 3),
    biased=st.booleans(),
)
def test_linear_equals_a_float64_product_in_any_shape_and_layout(leading, inputs, outputs, layouts, biased):
    torch.manual_seed(0)
    x, weight, bias = map(laid_out, [(*leading, inputs), (outputs, inputs), (outputs,)], layouts)
    expected = x.double() @ weight.double().T + bias.double() * biased
    torch.testing.assert_close(kernels.linear(x, weight, bias if biased else None), expected.float(), rtol=0, atol=1e-4)


def operators(layer, dtype):
    with torch.no_grad(), torch.profiler.profile() as profile, kernels.computing(CPU, dtype):
        assert layer(torch.ones(3, 8)).dtype == dtype
    return {event.name for event in profile.events()}


def test_a_models_layers_take_it_in_float32_alone():
    layer = torch.nn.Linear(8, 4)
    assert "mkldnn::_linear_pointwise" in operators(layer, torch.float32)
    assert "mkldnn::_linear_pointwise" not in operators(layer, torch.bfloat16)


@pytest.mark.parametrize("leading", [(3,), (2, 5)])
def test_gradients_equal_pytorchs(leading):
    tensors = [torch.randn(shape, requires_grad=True) for shape in [(*leading, 8), (4, 8), (4,)]]
    ours, theirs = (
        torch.autograd.grad(linear(*tensors).add_(1).square().sum(), tensors)
        for linear in (kernels.linear, functional.linear)
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-4)
