"""BLIP (Li et al., ICML 2022), run as its authors run it. It has a model for each task."""

import torch

from vlmprune.core.errors import UserError
from vlmprune.models.base import Adapter
from vlmprune.models.blip_captioning import BlipCaptioning
from vlmprune.models.blip_nlvr import BlipNlvr
from vlmprune.models.blip_retrieval import BlipRetrieval
from vlmprune.models.blip_vqa import BlipVqa
from vlmprune.models.checkpoint import Checkpoint


def build(checkpoint: Checkpoint, device: torch.device) -> Adapter:
    adapters = {adapter.architecture: adapter for adapter in (BlipRetrieval, BlipCaptioning, BlipVqa, BlipNlvr)}
    named = (checkpoint.config.get("architectures") or [None])[0]
    if named not in adapters:
        raise UserError(
            f"The config.json of {checkpoint.name} gives the architecture {named}. "
            f"Save the model as one of: {', '.join(adapters)}."
        )
    return adapters[named](checkpoint, device)
