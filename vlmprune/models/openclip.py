"""open_clip models whose towers are its own transformers or timm's plain ViT."""

import json
import shutil
import tempfile
from collections.abc import Collection
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import open_clip
import torch
from open_clip.transform import PreprocessCfg, image_transform_v2
from PIL import Image
from safetensors.torch import save_model
from timm.models.vision_transformer import Block as TimmBlock
from torch import Tensor, nn

from vlmprune.core.errors import UserError
from vlmprune.core.hub import SMALL_FILES, download
from vlmprune.core.progress import without_warnings
from vlmprune.models.base import Block, Feed, Kind, Layer, Tower, matrices
from vlmprune.models.checkpoint import OPEN_CLIP_CONFIG, Checkpoint
from vlmprune.models.dual import DualEncoder
from vlmprune.models.weights import restore_dtypes, stored_dtypes

# The fused q, k and v, then the other matrices of a block.
NATIVE = ("attn.in_proj_weight", ("attn.out_proj", "mlp.c_fc", "mlp.c_proj"))
TIMM = ("attn.qkv.weight", ("attn.proj", "mlp.fc1", "mlp.fc2"))
KINDS: dict[str, Kind] = {"attn": "attention", "mlp": "mlp"}


class OpenClip(DualEncoder):
    model: Any

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        super().__init__(checkpoint, device)
        # open_clip warns of random weights as it builds a model, but they are loaded below.
        with tempfile.TemporaryDirectory() as folder, torch.device(device), without_warnings("open_clip.factory"):
            self._write_config(Path(folder))
            self.model = open_clip.create_model(f"local-dir:{folder}", device=device, pretrained_text=False)
        self.model.eval().requires_grad_(False)
        self.text = getattr(self.model, "text", self.model)
        settings = open_clip.get_model_preprocess_cfg(self.model)
        self.mean, self.std = settings["mean"], settings["std"]
        self.transform = image_transform_v2(PreprocessCfg(**settings | {"mean": 0, "std": 1}), is_train=False)
        self.image_size = settings["size"] if isinstance(settings["size"], int) else settings["size"][0]
        self.towers = self._towers()
        visual = self.model.visual
        reads_class_token = getattr(visual, "pool_type", None) == "tok" and visual.attn_pool is None
        self.pooled = {"vision": 0} if reads_class_token else {}
        self.text_pool = getattr(self.text, "pool_type", None) or self.text.text_pool_type
        if device.type != "meta":
            self.stored = stored_dtypes(checkpoint.weights)
            open_clip.load_checkpoint(self.model, str(checkpoint.weights[0]), weights_only=True)
            self.tokenizer = self._tokenizer()

    def _tokenizer(self) -> Any:
        """Built from the checkpoint's own files where it has them, so that a saved model needs no network."""
        name = self.checkpoint.config["model_cfg"]["text_cfg"].get("hf_tokenizer_name")
        source = self.checkpoint.folder
        if name and (self.checkpoint.file or not (source / "tokenizer_config.json").exists()):
            source = download(name, SMALL_FILES)
        with tempfile.TemporaryDirectory() as folder:
            for path in (path for pattern in SMALL_FILES for path in source.glob(pattern)) if name else ():
                shutil.copyfile(path, Path(folder, path.name))
            self._write_config(Path(folder))
            return open_clip.get_tokenizer(f"local-dir:{folder}")

    def _towers(self) -> dict[str, Tower]:
        visual = self.model.visual
        timm_blocks = getattr(getattr(visual, "trunk", None), "blocks", [None])
        is_timm = type(timm_blocks[0]) is TimmBlock
        native = [hasattr(getattr(tower, "transformer", None), "resblocks") for tower in (visual, self.text)]
        if type(self.model) not in (open_clip.CLIP, open_clip.CustomTextCLIP) or not all(
            [native[0] or is_timm, native[1]]
        ):
            parts = " + ".join(type(part).__name__ for part in (getattr(visual, "trunk", visual), self.text))
            raise UserError(
                f"{self.checkpoint.name} is an open_clip {type(self.model).__name__} ({parts}), which has no adapter. "
                "Supported: a plain ViT with open_clip's own text transformer. See docs/architecture.md to add one."
            )
        positions = visual.trunk.pos_embed if is_timm else visual.positional_embedding
        text = "transformer.resblocks" if self.text is self.model else "text.transformer.resblocks"
        vision = "visual.trunk.blocks" if is_timm else "visual.transformer.resblocks"
        return {
            "vision": Tower("vision", self._blocks(vision, TIMM if is_timm else NATIVE), positions.shape[-2]),
            "text": Tower("text", self._blocks(text, NATIVE), self.text.context_length),
        }

    def _blocks(self, prefix: str, names: tuple[str, tuple[str, ...]]) -> list[Block]:
        """q, k and v count as three matrices, as in transformers, so that both formats are pruned alike."""
        fused, others = names
        blocks = []
        for index, block in enumerate(self.model.get_submodule(prefix)):
            stacked = block.get_parameter(fused), attrgetter(fused.replace("weight", "bias"))(block)
            layers = [
                Layer(f"{prefix}.{index}.attn.{letter}", weight, block.attn, "attention", bias=bias)
                for letter, weight, bias in matrices("qkv", *stacked)
            ]
            for name in others:
                module, kind = block.get_submodule(name), KINDS[name.partition(".")[0]]
                ((_, weight, bias),) = matrices([name], module.weight, module.bias)
                layers.append(Layer(f"{prefix}.{index}.{name}", weight, module, kind, bias=bias))
            blocks.append(Block(block, layers))
        return blocks

    def resize(self, image: Image.Image) -> Tensor:
        return self.transform(image).mul(255).round().to(torch.uint8)

    def vocabulary(self) -> Collection[str]:
        own = isinstance(self.tokenizer, open_clip.SimpleTokenizer)
        return self.tokenizer.encoder if own else self.tokenizer.tokenizer.get_vocab()

    def save(self, folder: Path) -> None:
        restore_dtypes(self.model, self.stored)
        save_model(self.model, str(folder / "open_clip_model.safetensors"))
        self._write_config(folder)
        if hasattr(self.tokenizer, "save_pretrained"):
            self.tokenizer.save_pretrained(folder)

    def _write_config(self, folder: Path) -> None:
        (folder / OPEN_CLIP_CONFIG).write_text(json.dumps(self.checkpoint.config, indent=2))

    def _encode_images(self, pixels: Tensor) -> Tensor:
        return self.model.encode_image(pixels)

    def token_ids(self, texts: list[str]) -> Tensor:
        return self.tokenizer(texts).to(self.device)

    def encode_ids(self, ids: Tensor) -> Tensor:
        return self.model.encode_text(ids)

    def _feed_texts(self, texts: list[str], padded: bool) -> Feed:
        """Padding is left out where it cannot matter: under causal attention, after the token that is pooled."""
        ids = self.token_ids(texts)
        causal = self.text.attn_mask is not None and getattr(self.text, "cls_emb", None) is None
        if padded or not causal or self.text_pool != "argmax":
            return Feed(partial(self.model.encode_text, ids), len(texts))
        ends = ids.argmax(1, keepdim=True)
        length = int(ends.max()) + 1
        real = torch.arange(length, device=self.device) <= ends
        return Feed(partial(self._encode_cut, ids, length), len(texts), real)

    def _encode_cut(self, ids: Tensor, length: int) -> Tensor:
        """`encode_text` takes only full-length input, so the cut is made on the way into its transformer."""

        def cut(_: nn.Module, args: Any, kwargs: Any) -> Any:
            return (args[0][:, :length],), kwargs | {"attn_mask": kwargs["attn_mask"][..., :length, :length]}

        with self.text.transformer.register_forward_pre_hook(cut, with_kwargs=True):
            return self.model.encode_text(ids)
