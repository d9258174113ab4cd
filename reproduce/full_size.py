"""The papers' models at full size with random weights, and photographs of COCO's size. Each is saved in a folder."""

import random
import string
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

from vlmprune.data.images import decode
from vlmprune.data.sources import open_source
from vlmprune.models import tiny
from vlmprune.models.blip_nlvr import BlipForNlvr
from vlmprune.models.checkpoint import locate


def tower(width: int, inner: int, blocks: int, heads: int, depth: float) -> dict[str, Any]:
    sizes = {"hidden_size": width, "intermediate_size": inner, "num_attention_heads": heads}
    return sizes | {"num_hidden_layers": max(round(blocks * depth), 2)}


def bigg(folder: Path, depth: float = 1) -> Path:
    """CLIP-ViT-bigG, with this share of its blocks."""
    small = transformers.CLIPConfig.from_pretrained(tiny.clip(folder, 224)).text_config
    ids = {name: getattr(small, name) for name in ("bos_token_id", "eos_token_id", "pad_token_id")}
    config = transformers.CLIPConfig(
        vision_config=tower(1664, 8192, 48, 16, depth) | {"patch_size": 14, "hidden_act": "gelu"},
        text_config=tower(1280, 5120, 32, 20, depth) | ids | {"hidden_act": "gelu"},
        projection_dim=1280,
    )
    return _save(transformers.CLIPModel, config, folder)


def blip_nlvr(folder: Path, depth: float = 1) -> Path:
    """BLIP for NLVR2, at 384 px."""
    processor = transformers.BlipProcessor.from_pretrained(locate("compact-nlvr").folder)
    processor.image_processor.size = {"height": 384, "width": 384}
    processor.save_pretrained(folder)
    base = tower(768, 3072, 12, 12, depth)
    config = transformers.BlipConfig(text_config=base, vision_config=base | {"initializer_range": 0.02})
    return _save(BlipForNlvr, config, folder)


def llava(folder: Path, depth: float = 1) -> Path:
    """LLaVA-1.5-7B, stored in 16 bits as it is published."""
    processor = transformers.LlavaProcessor.from_pretrained(tiny.llava(folder, 336), patch_size=14)
    processor.save_pretrained(folder)
    (folder / "model.safetensors").unlink()
    language = tower(4096, 11008, 32, 32, depth) | {"model_type": "llama", "vocab_size": 32064}
    config = transformers.LlavaConfig(
        text_config=language | {"bos_token_id": 256, "eos_token_id": 257, "pad_token_id": 258},
        image_token_index=processor.tokenizer.image_token_id,
    )
    return _save(transformers.LlavaForConditionalGeneration, config, folder, torch.bfloat16)


def photographs(folder: Path, count: int, held_out: int) -> Path:
    """Crops at 640 × 480, with captions, and with statements on pairs. A text takes a dozen tokens, as in COCO."""
    originals = [decode(item).resize((800, 600)) for item in open_source("photos").items]

    def crop(index: int) -> None:
        dice = random.Random(index)
        left, top = dice.randrange(160), dice.randrange(120)
        image: Image.Image = dice.choice(originals).crop((left, top, left + 640, top + 480))
        image.save(folder / f"{index}.jpg", quality=90)

    folder.mkdir()
    with ThreadPoolExecutor() as pool:
        list(pool.map(crop, range(count)))
    dice = random.Random(0)
    texts = [" ".join(dice.choices(string.ascii_lowercase, k=dice.randint(8, 16))) for _ in range(count)]
    captions = [f"{i}.jpg,{text}" for i, text in enumerate(texts)]
    pairs = [f"{i}.jpg,{(i + 1) % count}.jpg,{text},{i % 2 == 0}" for i, text in enumerate(texts)]
    (folder / "captions.csv").write_text("\n".join(["image,caption", *captions]))
    for name, rows in (("val", pairs[:held_out]), ("train", pairs[held_out:])):
        (folder / f"{name}.csv").write_text("\n".join(["left,right,sentence,label", *rows]))
    return folder


def _save(architecture: Any, config: Any, folder: Path, dtype: torch.dtype = torch.float32) -> Path:
    torch.manual_seed(0)
    with torch.device(torch.accelerator.current_accelerator(check_available=True) or "cpu"):
        architecture(config).to(dtype).save_pretrained(folder)
    return folder
