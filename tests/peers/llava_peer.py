"""Runs in environment-llava.yml: saves a tiny random model with LLaVA's own classes, and answers with its own code.

Usage: llava_peer.py FOLDER. FOLDER holds tokenizer.model, cases.json and the images. For each variant in cases.json,
it gains a model folder of that name, and NAME.json with each case's token ids, first logits and greedy answer.
"""

import json
import sys
from pathlib import Path

import torch
import transformers
from llava.constants import DEFAULT_IMAGE_TOKEN
from llava.conversation import conv_templates
from llava.mm_utils import process_images, tokenizer_image_token
from llava.model.builder import load_pretrained_model
from llava.model.language_model.llava_llama import LlavaConfig, LlavaLlamaForCausalLM
from PIL import Image

SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4}


def randomise(model):
    """Large weights, biases and norms included, so that every one of them shows in the logits."""
    for name, parameter in model.named_parameters():
        parameter.data.normal_(float("norm.weight" in name), 0.2)
    return model


def save_clip(folder):
    config = transformers.CLIPConfig(SIZES | {"vocab_size": 8}, SIZES | {"image_size": 32, "patch_size": 8})
    randomise(transformers.CLIPModel(config)).save_pretrained(folder, safe_serialization=False)
    transformers.CLIPImageProcessor(size=32, crop_size=32).save_pretrained(folder)


def save_llava(folder, settings):
    tokenizer = transformers.LlamaTokenizer(str(folder.parent / "tokenizer.model"), legacy=False, pad_token="<unk>")
    config = LlavaConfig(
        **SIZES,
        vocab_size=len(tokenizer),
        pad_token_id=0,
        rms_norm_eps=1e-5,
        mm_vision_tower=str(folder.parent / "clip"),
        mm_hidden_size=SIZES["hidden_size"],
        mm_projector_type="mlp2x_gelu",
        mm_use_im_patch_token=False,
        **settings,
    )
    model = LlavaLlamaForCausalLM(config)
    if settings.get("with_tower"):
        model.get_vision_tower().load_model()
    randomise(model)
    model.lm_head.weight.data[3:259] *= 0.1  # answers of words, not of stray bytes
    model.half().save_pretrained(folder, safe_serialization=False, max_shard_size="50KB")
    tokenizer.save_pretrained(folder)


@torch.no_grad()
def answers(folder, cases, max_tokens):
    tokenizer, model, processor, _ = load_pretrained_model(str(folder), None, "llava", device_map="cpu", device="cpu")
    model.float()
    for layer in model.get_model().layers:
        layer.self_attn._init_rope()  # the loader built its table of sines in float16
    for image, question in cases:
        conversation = conv_templates["vicuna_v1"].copy()
        conversation.append_message(conversation.roles[0], f"{DEFAULT_IMAGE_TOKEN}\n{question}" if image else question)
        conversation.append_message(conversation.roles[1], None)
        ids = tokenizer_image_token(conversation.get_prompt(), tokenizer, return_tensors="pt")[None]
        pixels = image and process_images([Image.open(folder.parent / image).convert("RGB")], processor, model.config)
        reply = model.generate(ids, images=pixels, do_sample=False, max_new_tokens=max_tokens)
        yield {
            "ids": ids[0].tolist(),
            "logits": model(ids, images=pixels).logits[0, -1].tolist(),
            "answer": tokenizer.decode(reply[0], skip_special_tokens=True).strip(),
        }


if __name__ == "__main__":
    root = Path(sys.argv[1])
    work = json.loads((root / "cases.json").read_text())
    torch.manual_seed(0)
    save_clip(root / "clip")
    for variant, settings in work["variants"].items():
        save_llava(root / variant, settings)
        found = list(answers(root / variant, work["cases"], work["max_tokens"]))
        (root / f"{variant}.json").write_text(json.dumps(found))
