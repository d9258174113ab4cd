"""The .pth files of BLIP's own repository and of LAVIS, which name their tensors alike."""

import math
import re
import zipfile
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from torch import Tensor

from vlmprune.core.errors import UserError, unknown
from vlmprune.core.files import read_text
from vlmprune.core.hub import download
from vlmprune.models.weights import reading

ARCHITECTURES = {
    "blip-retrieval": "BlipForImageTextRetrieval",
    "blip-captioning": "BlipForConditionalGeneration",
    "blip-vqa": "BlipForQuestionAnswering",
    "blip-nlvr": "BlipForNlvr",
}
MODULES = {  # all else is left out: momentum copies, queues, and what the other tasks use
    "BlipForImageTextRetrieval": ("visual_encoder", "text_encoder", "vision_proj", "text_proj", "itm_head"),
    "BlipForConditionalGeneration": ("visual_encoder", "text_decoder"),
    "BlipForQuestionAnswering": ("visual_encoder", "text_encoder", "text_decoder"),
    "BlipForNlvr": ("visual_encoder", "text_encoder", "cls_head"),
}
RENAMED = {  # applied in this order
    r"^visual_encoder\.": "vision_model.",
    r"\.cls_token$": ".embeddings.class_embedding",
    r"\.pos_embed$": ".embeddings.position_embedding",
    r"\.patch_embed\.proj\.": ".embeddings.patch_embedding.",
    r"\.blocks\.": ".encoder.layers.",
    r"\.attn\.qkv\.": ".self_attn.qkv.",
    r"\.attn\.proj\.": ".self_attn.projection.",
    r"\.norm([12])\.": r".layer_norm\1.",
    r"\.norm\.": ".post_layernorm.",
}
HEAD_WIDTH = 64  # no tensor shows it; every released BLIP has it
TOKENIZER, VOCABULARY = "google-bert/bert-base-uncased", "vocab.txt"
ADDED_TOKENS = ["[DEC]", "[ENC]"]


def describe(path: Path, arch: str) -> tuple[dict[str, Any], Path]:
    """The file's configuration in transformers' form, and the folder that holds its vocabulary."""
    if arch not in ARCHITECTURES:
        raise unknown("BLIP architecture", arch, ARCHITECTURES)
    state = _read(path)
    _check_modules(path, arch, {key.partition(".")[0] for key in state})
    bert = "text_decoder.bert" if arch == "blip-captioning" else "text_encoder"
    try:
        vision, text = _vision_config(state), _text_config(state, bert)
        config = {"model_type": "blip", "architectures": [ARCHITECTURES[arch]]}
        config |= _retrieval_config(state) if arch == "blip-retrieval" else {}
    except KeyError as error:
        raise UserError(f"{path.name} lacks the weight {error}. Give a whole BLIP checkpoint.") from error
    widths = vision["hidden_size"], text["hidden_size"]
    if any(width % HEAD_WIDTH for width in widths):
        raise UserError(f"{path.name} has widths {widths}, so its heads are not BLIP's. Save it with transformers.")
    if arch == "blip-vqa" and widths[0] != widths[1]:
        raise UserError(f"{path.name} has widths {widths}, but VQA needs equal ones. Use a ViT-B checkpoint.")
    folder = path.parent if (path.parent / VOCABULARY).is_file() else download(TOKENIZER, [VOCABULARY])
    tokens = _vocabulary(folder)
    if len(tokens) + len(ADDED_TOKENS) != text["vocab_size"] or not {"[PAD]", "[SEP]"} <= tokens.keys():
        raise UserError(
            f"{path.name} was made for a BERT vocabulary of {text['vocab_size'] - len(ADDED_TOKENS)} tokens, which "
            f"{folder / VOCABULARY} ({len(tokens)} tokens) is not. Put its own {VOCABULARY} beside it."
        )
    text |= {"bos_token_id": len(tokens), "pad_token_id": tokens["[PAD]"], "sep_token_id": tokens["[SEP]"]}
    return config | {"vision_config": vision, "text_config": text}, folder


def read_state(path: Path, architecture: str) -> dict[str, Tensor]:
    """Under transformers' names. Each is a copy: pre-training ties the decoder to the encoder, and pruning must not."""
    state = {}
    for key, tensor in _read(path).items():
        if key.partition(".")[0] in MODULES[architecture] and not key.endswith(".position_ids"):
            for pattern, replacement in RENAMED.items():
                key = re.sub(pattern, replacement, key)
            state[key] = tensor.clone()
    return state


def read_processor(folder: Path, side: int) -> Any:
    tokenizer = transformers.BertTokenizer(vocab=_vocabulary(folder))
    tokenizer.add_special_tokens({"extra_special_tokens": ADDED_TOKENS})
    return transformers.BlipProcessor(transformers.BlipImageProcessor(size={"height": side, "width": side}), tokenizer)


def _read(path: Path) -> dict[str, Tensor]:
    """Both projects save the weights under `model`, beside plain values: configuration, optimiser, epoch."""
    with reading(path.name):
        if path.suffix == ".safetensors":
            saved: Any = load_file(path)
        else:
            saved = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        state = saved.get("model", saved)
        return {key.removeprefix("module."): value for key, value in state.items() if isinstance(value, Tensor)}


def _check_modules(path: Path, arch: str, present: set[str]) -> None:
    fitting = [name for name, architecture in ARCHITECTURES.items() if present >= set(MODULES[architecture])]
    if fitting == ["blip-captioning", "blip-vqa"]:  # this decoder reads questions, not images
        fitting = ["blip-vqa"]
    if arch not in fitting:
        remedy = f"Use --arch {' or '.join(fitting)}" if fitting else "Give a checkpoint saved by BLIP or LAVIS"
        raise UserError(f"{path.name} is not a {arch} model: it holds {sorted(present)[:8]}. {remedy}.")


def _vision_config(state: dict[str, Tensor]) -> dict[str, Any]:
    patch = state["visual_encoder.patch_embed.proj.weight"].shape[-1]
    side = math.isqrt(state["visual_encoder.pos_embed"].shape[1] - 1) * patch
    sizes = _sizes(state, "visual_encoder.blocks", "mlp.fc1")
    return sizes | {"image_size": side, "patch_size": patch, "layer_norm_eps": 1e-6}


def _text_config(state: dict[str, Tensor], bert: str) -> dict[str, Any]:
    return _sizes(state, f"{bert}.encoder.layer", "intermediate.dense") | {
        "vocab_size": len(state[f"{bert}.embeddings.word_embeddings.weight"]),
        "max_position_embeddings": len(state[f"{bert}.embeddings.position_embeddings.weight"]),
        "layer_norm_eps": 1e-12,
    }


def _retrieval_config(state: dict[str, Tensor]) -> dict[str, Any]:
    """transformers' model has no temperature, so the configuration carries it."""
    scale = {"logit_scale_init_value": -math.log(state["temp"])} if "temp" in state else {}
    return scale | {"image_text_hidden_size": len(state["vision_proj.weight"])}


def _sizes(state: dict[str, Tensor], blocks: str, widening: str) -> dict[str, Any]:
    inner, width = state[f"{blocks}.0.{widening}.weight"].shape
    depth = len({key.removeprefix(blocks).split(".")[1] for key in state if key.startswith(f"{blocks}.")})
    heads = width // HEAD_WIDTH
    return {"hidden_size": width, "intermediate_size": inner, "num_hidden_layers": depth, "num_attention_heads": heads}


def _vocabulary(folder: Path) -> dict[str, int]:
    return {token: index for index, token in enumerate(read_text(folder / VOCABULARY).rstrip("\n").split("\n"))}
