"""LLaVA's original folder format as files: a Llama with a projector, whose config.json names a CLIP."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from vlmprune.core.digest import digest
from vlmprune.core.errors import UserError
from vlmprune.core.hub import SMALL_FILES, download
from vlmprune.models.checkpoint import WEIGHTS, Checkpoint, is_hub_id, read_json

BOTH = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "hidden_act")
VISION = (*BOTH, "image_size", "patch_size", "num_channels", "layer_norm_eps", "projection_dim")
LANGUAGE = (
    *BOTH,
    *("num_key_value_heads", "head_dim", "attention_bias", "mlp_bias", "rms_norm_eps", "tie_word_embeddings"),
    *("max_position_embeddings", "rope_theta", "rope_scaling", "bos_token_id", "eos_token_id", "pad_token_id"),
)
STRATEGIES = {"patch": "default", "cls_patch": "full"}
# By setting: what LLaVA assumes in its absence, and the values that transformers' LLaVA can express.
SUPPORTED: dict[str, tuple[object, list[Any]]] = {
    "model_type": (None, ["llava", "llava_llama"]),
    "mm_projector_type": ("linear", ["mlp2x_gelu"]),
    "mm_use_im_start_end": (False, [False]),
    "mm_vision_select_feature": ("patch", list(STRATEGIES)),
}
MERGE = "Merge it into its base model with LLaVA's own package, and give the folder that results."


@dataclass(frozen=True, kw_only=True)
class LlavaFolder(Checkpoint):
    """Its `config` is in transformers' form; its two parts keep their own."""

    language: Checkpoint
    vision: Checkpoint

    @cached_property
    def weights(self) -> list[Path]:
        return self.language.weights + self.vision.weights

    @cached_property
    def digest(self) -> str:
        return digest(self.language.digest, self.vision.digest)


def describe(language: Checkpoint) -> LlavaFolder:
    _check(language)
    vision = _find_vision_tower(language)
    config = _translate(language.config, vision.config.get("vision_config", vision.config))
    name, family, folder, repo = language.name, language.family, language.folder, language.repo
    return LlavaFolder(name, family, config, folder, repo, language=language, vision=vision)


def _check(language: Checkpoint) -> None:
    name, config, folder = language.name, language.config, language.folder
    if (folder / "adapter_config.json").exists():
        raise UserError(f"{name} holds LoRA weights, not a whole model. {MERGE}")
    if "anyres" in str(config.get("image_aspect_ratio")):
        raise UserError(f"{name} is a LLaVA-1.6, which cuts images into tiles (anyres). Only LLaVA-1.5 is supported.")
    for key, (default, values) in SUPPORTED.items():
        if (value := config.get(key, default)) not in values:
            raise UserError(f"{name} is no LLaVA-1.5: its {key} is {value}. Supported: {', '.join(map(str, values))}.")
    for key in ("vocab_size", "mm_vision_select_layer"):
        if not isinstance(config.get(key), int):
            raise UserError(f"The config.json of {name} lacks {key}. Give the folder as LLaVA saved it.")
    has_tokenizer = (folder / "tokenizer.model").exists()
    # A repository's weights are not here yet, but a whole model comes with its tokenizer and a projector without.
    if not (has_tokenizer if language.repo else any(any(folder.glob(each)) for each in WEIGHTS["transformers"])):
        raise UserError(f"{name} holds no language model, at most a projector (mm_projector.bin). {MERGE}")
    if not has_tokenizer:
        raise UserError(f"{name} has no tokenizer.model. Copy its base model's tokenizer files into the folder.")


def _find_vision_tower(language: Checkpoint) -> Checkpoint:
    """A relative path is looked for in the model's folder, and then, as LLaVA does, in the working directory."""
    text = str(language.config["mm_vision_tower"])
    where = f"{language.name} takes its vision tower from {text} (mm_vision_tower in its config.json)"
    paths = [path for path in (language.folder / text, Path(text)) if path.is_dir()]
    if not paths and not is_hub_id(text):
        raise UserError(f"{where}, but there is no such folder. Set that to CLIP's folder or hub id.")
    try:
        folder = paths[0] if paths else download(text, SMALL_FILES)
    except UserError as error:
        raise UserError(f"{where}. {error}") from error
    config = read_json(folder / "config.json")
    if config.get("model_type") not in ("clip", "clip_vision_model"):
        raise UserError(f"{where}, which is not a CLIP in transformers' format. Only those are supported.")
    return Checkpoint(folder.name if paths else text, "clip", config, folder, None if paths else text)


def _translate(original: dict[str, Any], vision: dict[str, Any]) -> dict[str, Any]:
    """LLaVA marks an image with an id outside its vocabulary. transformers needs a real token, which is added last."""
    return {
        "model_type": "llava",
        "vision_config": {key: vision[key] for key in VISION if key in vision} | {"model_type": "clip_vision_model"},
        "text_config": {key: original[key] for key in LANGUAGE if key in original}
        | {"model_type": "llama", "vocab_size": original["vocab_size"] + 1},
        "image_token_index": original["vocab_size"],
        "image_aspect_ratio": "pad" if original.get("image_aspect_ratio") == "pad" else "square",
        "vision_feature_layer": original["mm_vision_select_layer"],
        "vision_feature_select_strategy": STRATEGIES[original.get("mm_vision_select_feature", "patch")],
    }
