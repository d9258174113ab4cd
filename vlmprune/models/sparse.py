"""2:4 weights on PyTorch's sparse kernels, which need an NVIDIA GPU from Ampere on and 16-bit numbers."""

import torch
from torch import nn
from torch.sparse import SparseSemiStructuredTensor, to_sparse_semi_structured

from vlmprune.core.errors import UserError

MULTIPLE = 16  # of a matrix's sides, for cuSPARSELt


def two_of_four(model: nn.Module) -> list[nn.Linear]:
    """The linear modules in which every four inputs of a row hold at most two weights."""
    fitting = (m for m in model.modules() if type(m) is nn.Linear and not any(n % MULTIPLE for n in m.weight.shape))
    return [module for module in fitting if (module.weight.reshape(-1, 4) != 0).sum(1).max() <= 2]


def use_sparse_kernels(model: nn.Module) -> int:
    """Compress every 2:4 matrix of a loaded model in place, for inference. Gives how many there were."""
    if any(isinstance(each, SparseSemiStructuredTensor) for each in model.parameters()):
        raise UserError("This model is on the sparse kernels already.")
    if not (modules := two_of_four(model)):
        raise UserError(f"No matrix is 2:4 with sides that are multiples of {MULTIPLE}. Prune with --pattern 2:4.")
    if not all(m.weight.is_cuda and m.weight.dtype in (torch.float16, torch.bfloat16) for m in modules):
        raise UserError('Sparse kernels need 16-bit weights on a GPU. First call model.to("cuda", torch.float16).')
    if any(torch.cuda.get_device_capability(module.weight.device) < (8, 0) for module in modules):
        raise UserError("Sparse kernels need a GPU of the Ampere generation or later.")
    for module in modules:
        module.weight = nn.Parameter(to_sparse_semi_structured(module.weight.detach()), requires_grad=False)
        module.register_forward_pre_hook(lambda _, args: args[0].contiguous())
        module.register_forward_hook(lambda _, args, output: output.contiguous())
    return len(modules)
