"""Tiny random BLIP models in the real formats. Their weights are large enough for outputs to depend on inputs."""

import string
from pathlib import Path

import torch
import transformers

from vlmprune.models.blip_nlvr import BlipForNlvr

WORDS = "picture photo of what is the this how many big blue green red yes no dog cat two"
LETTERS = [*string.ascii_lowercase, *string.digits]
TOKENS = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    *"?,.'-",
    *WORDS.split(),
    *LETTERS,
    *(f"##{x}" for x in LETTERS),
]
SEP, DEC, ENC = TOKENS.index("[SEP]"), len(TOKENS), len(TOKENS) + 1


def retrieval(folder):
    return _save(transformers.BlipForImageTextRetrieval, folder)


def captioning(folder):
    return _save(transformers.BlipForConditionalGeneration, folder)


def vqa(folder):
    return _save(transformers.BlipForQuestionAnswering, folder)


def nlvr(folder):
    return _save(BlipForNlvr, folder, first_merging_layer=1)


def original(folder):
    """A file as BLIP's pre-training writes it, for any of the three values of --arch. Returns the file."""
    folder, config = Path(folder), _config(width=64, heads=1)
    state = _random(transformers.BlipForImageTextRetrieval(config)).state_dict()
    for key, value in _random(transformers.BlipForConditionalGeneration(config), seed=1).state_dict().items():
        if key.startswith("text_decoder."):  # the same tensors as the encoder's, but for self-attention
            twin = key.replace("text_decoder.bert.", "text_encoder.")
            state[key] = value if ".attention." in key else state.get(twin, value)
    state["text_decoder.cls.predictions.decoder.weight"] = state["text_encoder.embeddings.word_embeddings.weight"]
    state["text_encoder.embeddings.position_ids"] = torch.arange(64)[None]
    state = renamed(state)
    for key, value in list(state.items()):
        if key.startswith(("visual_encoder.", "text_encoder.", "vision_proj.", "text_proj.")):
            state[key.replace(".", "_m.", 1)] = torch.zeros_like(value)
    state |= {"temp": torch.tensor(0.05), "queue_ptr": torch.zeros(1, dtype=torch.long)}
    state |= {"image_queue": torch.zeros(16, 8), "text_queue": torch.zeros(16, 8)}
    optimizer = torch.optim.AdamW([torch.zeros(1, requires_grad=True)]).state_dict()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "vocab.txt").write_text("\n".join(TOKENS) + "\n")
    torch.save({"model": state, "optimizer": optimizer, "config": {"vit": "base"}, "epoch": 19}, folder / "blip.pth")
    return folder / "blip.pth"


def _config(width=32, heads=2, **more):
    tower = {"hidden_size": width, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": heads}
    text = {"vocab_size": ENC + 1, "max_position_embeddings": 64, "bos_token_id": DEC, "sep_token_id": SEP}
    vision = {"image_size": 32, "patch_size": 8}
    return transformers.BlipConfig(
        text_config=tower | text, vision_config=tower | vision, image_text_hidden_size=16, **more
    )


@torch.no_grad()
def _random(model, seed=0):
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=generator)
        if parameter.ndim > 1:
            parameter.copy_(1.5 * noise / parameter[0].numel() ** 0.5)
        else:
            parameter.copy_(0.1 * noise + name.endswith("weight"))
    if hasattr(model, "text_decoder"):
        model.text_decoder.cls.predictions.bias[SEP] += 2  # so that texts end at different lengths
    return model


def _save(architecture, folder, **more):
    _random(architecture(_config(**more))).save_pretrained(folder)
    tokenizer = transformers.BertTokenizer(vocab={token: index for index, token in enumerate(TOKENS)})
    images = transformers.BlipImageProcessor(size={"height": 32, "width": 32})
    transformers.BlipProcessor(images, tokenizer).save_pretrained(folder)
    return Path(folder)


def renamed(state):
    """With the vision tower's tensors named as in the original."""
    for ours, theirs in {
        "vision_model.embeddings.class_embedding": "visual_encoder.cls_token",
        "vision_model.embeddings.position_embedding": "visual_encoder.pos_embed",
        "vision_model.embeddings.patch_embedding": "visual_encoder.patch_embed.proj",
        "vision_model.encoder.layers": "visual_encoder.blocks",
        "vision_model.post_layernorm": "visual_encoder.norm",
        "self_attn.projection": "attn.proj",
        "self_attn": "attn",
        "layer_norm": "norm",
    }.items():
        state = {key.replace(ours, theirs): value for key, value in state.items()}
    return state
