"""Tiny random models in real checkpoint formats. Each function saves one in a folder, and returns the folder."""

import string
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

TOWER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 3, "num_attention_heads": 2}
VISION = TOWER | {"image_size": 32, "patch_size": 8}
DECODER: dict[str, Any] = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
DECODER |= {"num_key_value_heads": 1, "initializer_range": 0.2, "max_position_embeddings": 2048}
ENCODER: dict[str, Any] = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
ENCODER |= {"initializer_range": 0.2, "image_size": 32, "patch_size": 8}


def clip(folder: Path, side: int = 32) -> Path:
    letters = [*string.ascii_lowercase, *string.digits, *".,'-"]
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer(vocab={token: i for i, token in enumerate(tokens)}, merges=[])
    ids = {"bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1, "pad_token_id": len(tokens) - 1}
    text, vision = TOWER | ids | {"vocab_size": len(tokens)}, VISION | {"image_size": side}
    torch.manual_seed(0)
    config = transformers.CLIPConfig(text_config=text, vision_config=vision, projection_dim=16)
    transformers.CLIPModel(config).save_pretrained(folder)
    images = transformers.CLIPImageProcessor(size={"shortest_edge": side}, crop_size=side)
    transformers.CLIPProcessor(images, tokenizer).save_pretrained(folder)
    return folder


def llava(folder: Path, side: int | None = None, **language: int) -> Path:
    side = side or ENCODER["image_size"]
    tokenizer = byte_tokenizer([], starts=True, image_token="<image>")
    processor = transformers.LlavaProcessor(
        transformers.CLIPImageProcessor(size={"shortest_edge": side}, crop_size=side),
        tokenizer,
        patch_size=8,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=template("{{ turn['role'].upper() }}: ", "<image>\\n", " ", "ASSISTANT:"),
    )
    config = transformers.LlavaConfig(
        vision_config=ENCODER | {"model_type": "clip_vision_model", "num_hidden_layers": 3, "image_size": side},
        text_config=decoder(tokenizer, model_type="llama", **language),
        image_token_index=tokenizer.image_token_id,
    )
    return save(config, processor, folder)


def template(before: str, image: str, after: str, opening: str) -> str:
    """Every turn is `before`, its parts, and `after`."""
    parts = "{% for part in turn['content'] %}{{ part['text'] if part['type'] == 'text' else '" + image + "' }}"
    turns = "{% for turn in messages %}" + before + parts + "{% endfor %}" + after + "{% endfor %}"
    return turns + "{% if add_generation_prompt %}" + opening + "{% endif %}"


def byte_tokenizer(special: list[str], starts: bool = False, **named: str) -> Any:
    """A token for each byte."""
    vocabulary = {character: i for i, character in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    core = Tokenizer(models.BPE(vocabulary, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens(["<s>", "</s>", "<pad>", *special, *named.values()])
    if starts:
        core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 256)])
    return transformers.TokenizersBackend(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", pad_token="<pad>", extra_special_tokens=named
    )


def decoder(tokenizer: Any, **more: Any) -> dict[str, Any]:
    ids = {"bos_token_id": 256, "eos_token_id": 257, "pad_token_id": 258}
    return DECODER | {"vocab_size": len(tokenizer)} | ids | more


def save(config: Any, processor: Any, folder: Path) -> Path:
    torch.manual_seed(0)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
