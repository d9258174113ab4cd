"""An open_clip model as transformers' CLIP, whose heads, channels and tokens can be cut."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import open_clip
import torch
import transformers
from PIL import Image
from torch import Tensor
from torch.nn import functional

from vlmprune.core.errors import UserError
from vlmprune.models.base import Adapter
from vlmprune.models.dual import normalise
from vlmprune.models.openclip import OpenClip
from vlmprune.models.weights import restore_dtypes

NAMES = {  # applied in turn
    r"^visual\.proj$": "visual_projection.weight",
    r"^(text\.)?text_projection$": "text_projection.weight",
    r"^visual\.conv1": "vision_model.embeddings.patch_embedding",
    r"^visual\.class_embedding": "vision_model.embeddings.class_embedding",
    r"^visual\.positional_embedding": "vision_model.embeddings.position_embedding.weight",
    r"^visual\.ln_pre": "vision_model.pre_layrnorm",
    r"^visual\.ln_post": "vision_model.post_layernorm",
    r"^visual\.transformer\.resblocks": "vision_model.encoder.layers",
    r"^(text\.)?token_embedding": "text_model.embeddings.token_embedding",
    r"^(text\.)?positional_embedding": "text_model.embeddings.position_embedding.weight",
    r"^(text\.)?ln_final": "text_model.final_layer_norm",
    r"^(text\.)?transformer\.resblocks": "text_model.encoder.layers",
    r"\.ln_(\d)\.": r".layer_norm\1.",
    r"\.attn\.": ".self_attn.",
    r"\.c_fc\.": ".fc1.",
    r"\.c_proj\.": ".fc2.",
}
TEXTS = ["a photo of a dog.", "Two people don't cross 3 streets", "x"]
TOLERANCE = 1e-4  # between unit embeddings


def check_convertible(shapes: Adapter) -> None:
    if not isinstance(shapes, OpenClip):
        raise UserError(f"{shapes.checkpoint.name} is no open_clip model, which --format transformers is for.")
    own = hasattr(shapes.model.visual, "transformer") and "hf_tokenizer_name" not in _settings(shapes)["text_cfg"]
    if not own or _preprocessing(shapes)["resize_mode"] == "longest":
        raise _unlike(shapes, "its vision tower, tokenizer or padding of images is of another kind")
    with torch.device("meta"):
        theirs = transformers.CLIPModel(_config(shapes)).state_dict()
    ours = dict(_weights(shapes))
    if unmatched := {(n, w.shape) for n, w in ours.items()} ^ {(n, w.shape) for n, w in theirs.items()}:
        raise _unlike(shapes, f"{min(unmatched)[0]} has no counterpart")


@torch.no_grad()
def write_clip(source: Adapter, images: list[Image.Image], folder: Path) -> None:
    """It is written only if it embeds the images, and a few texts, as the source does."""
    assert isinstance(source, OpenClip)
    transformers.logging.disable_progress_bar()
    model = transformers.CLIPModel.from_pretrained(None, config=_config(source), state_dict=dict(_weights(source)))
    processor, pixels = _processor(source), torch.stack([source.resize(image) for image in images])
    tokens = processor.tokenizer(TEXTS, padding=True, truncation=True, return_tensors="pt")
    found = model(pixel_values=normalise(pixels, source.mean, source.std), **tokens)
    for ours, theirs in (
        (source.embed_pixels(pixels), found.image_embeds),
        (source.embed_texts(TEXTS), found.text_embeds),
    ):
        if not functional.pairwise_distance(ours, theirs).max() <= TOLERANCE:
            raise _unlike(source, "it computes other embeddings from the same weights")
    if len({source.stored[name] for name in source.stored if name != "logit_scale"}) == 1:  # else nothing is rounded
        restore_dtypes(model, source.stored)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)


def _weights(source: OpenClip) -> Iterator[tuple[str, Tensor]]:
    for name, weight in source.model.state_dict().items():
        for old, new in NAMES.items():
            name = re.sub(old, new, name)
        if "in_proj_" in name:
            for letter, part in zip("qkv", weight.chunk(3), strict=True):
                yield name.replace("in_proj_", f"{letter}_proj."), part.clone()
        else:
            yield name, weight.T.contiguous() if name.endswith("_projection.weight") else weight


def _config(source: OpenClip) -> Any:
    def tower(name: str) -> dict[str, Any]:
        block: Any = (blocks := source.towers[name].blocks)[0].module
        return {
            "num_hidden_layers": len(blocks),
            "num_attention_heads": block.attn.num_heads,
            "hidden_size": block.mlp.c_fc.in_features,
            "intermediate_size": block.mlp.c_fc.out_features,
            "hidden_act": "quick_gelu" if _settings(source).get("quick_gelu") else "gelu",
            "layer_norm_eps": block.ln_1.eps,
            "projection_dim": _settings(source)["embed_dim"],
        }

    words, patch = source.text.token_embedding.num_embeddings, source.model.visual.conv1.kernel_size[0]
    ends = {"bos_token_id": words - 2, "eos_token_id": words - 1, "pad_token_id": words - 1}
    return transformers.CLIPConfig(
        text_config=tower("text") | ends | {"vocab_size": words, "max_position_embeddings": source.text.context_length},
        vision_config=tower("vision") | {"image_size": source.image_size, "patch_size": patch},
        projection_dim=_settings(source)["embed_dim"],
    )


def _processor(source: OpenClip) -> Any:
    renamed = {"<start_of_text>": "<|startoftext|>", "<end_of_text>": "<|endoftext|>"}
    tokenizer = transformers.CLIPTokenizer(
        vocab={renamed.get(token, token): number for token, number in source.tokenizer.encoder.items()},
        merges=list(source.tokenizer.bpe_ranks),
        model_max_length=source.text.context_length,
    )
    settings, side = _preprocessing(source), source.image_size
    crops = settings["resize_mode"] == "shortest"
    images = transformers.CLIPImageProcessor(
        size={"shortest_edge": side} if crops else {"height": side, "width": side},
        do_center_crop=crops,
        crop_size=side,
        resample=Image.Resampling.BILINEAR if settings["interpolation"] == "bilinear" else Image.Resampling.BICUBIC,
        image_mean=list(source.mean),
        image_std=list(source.std),
    )
    return transformers.CLIPProcessor(images, tokenizer)


def _settings(source: OpenClip) -> dict[str, Any]:
    return source.checkpoint.config["model_cfg"]


def _preprocessing(source: OpenClip) -> dict[str, Any]:
    return open_clip.get_model_preprocess_cfg(source.model)


def _unlike(source: Adapter, why: str) -> UserError:
    return UserError(f"{source.checkpoint.name} is not built as transformers' CLIP is: {why}. Prune it by --sparsity.")
