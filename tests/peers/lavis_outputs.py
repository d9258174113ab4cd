"""Runs in LAVIS's environment: builds tiny random models from its classes, and saves each with its outputs.

The working folder holds inputs.json, the images it names, and bert-base-uncased/vocab.txt, which LAVIS finds by name.
"""

import json
from pathlib import Path

import torch
from lavis.common.utils import get_abs_path
from lavis.models import BlipCaption, BlipITM, BlipPretrain, BlipVQA
from lavis.models.med import XBertEncoder, XBertLMHeadDecoder
from lavis.models.vit import VisionTransformerEncoder
from lavis.processors import BlipCaptionProcessor, BlipImageEvalProcessor
from lavis.processors.blip_processors import BlipQuestionProcessor
from PIL import Image
from transformers import BertConfig

INPUTS = json.loads(Path("inputs.json").read_text())
TOKENS = Path("bert-base-uncased/vocab.txt").read_text().split()
WIDTH = 128


def vit(width, side=32):
    model = VisionTransformerEncoder(img_size=side, patch_size=8, embed_dim=width, depth=2, num_heads=width // 64)
    model.vision_width = width
    return model


def bert(kind, reads):
    config = BertConfig.from_json_file(get_abs_path("configs/models/med_config.json"))
    config.update({"hidden_size": WIDTH, "intermediate_size": 96, "num_hidden_layers": 3, "num_attention_heads": 2})
    config.update({"vocab_size": len(TOKENS) + 2, "encoder_width": reads})
    return kind(config, add_pooling_layer=False) if kind is XBertEncoder else kind(config)


def saved(model, name):
    """Random weights, in a file with the entries that LAVIS's runner writes."""
    for key, parameter in model.named_parameters():
        if parameter.ndim > 1:
            parameter.normal_(std=1.2 / parameter[0].numel() ** 0.5)
        elif parameter.ndim:
            parameter.normal_(float(key.endswith("weight")), 0.1)
    for key, parameter in model.visual_encoder.named_parameters():
        if key.startswith(("patch_embed", "cls_token", "pos_embed")):
            parameter *= 0.01  # so small that LayerNorm's eps shows
    if hasattr(model, "text_decoder"):
        head = model.text_decoder.cls.predictions
        head.transform.LayerNorm.bias.zero_()
        head.decoder.weight[TOKENS.index("[SEP]")] = 0
        head.bias[TOKENS.index("[SEP]")] = 2.7  # about the best other token's logit, so texts end at various lengths
    optimizer = torch.optim.AdamW(model.parameters()).state_dict()
    extras = {"optimizer": optimizer, "config": {"run": {"seed": 0}}, "scaler": None, "epoch": 1}
    torch.save({"model": model.state_dict(), **extras}, f"{name}.pth")
    return model.eval()


def pixels(side=32):
    return torch.stack([BlipImageEvalProcessor(side)(Image.open(name)) for name in INPUTS["images"]])


def retrieval(side):
    """The pre-training checkpoint, which LAVIS's own loader brings to this resolution."""
    model = BlipITM(vit(192, side), bert(XBertEncoder, 192), embed_dim=16).eval()
    model.load_from_pretrained("pretrain.pth")
    images, texts, found = pixels(side), [BlipCaptionProcessor(max_words=30)(text) for text in INPUTS["texts"]], {}
    model.vision_proj.register_forward_hook(lambda _, args, output: found.update(images=output.tolist()))
    model.text_proj.register_forward_hook(lambda _, args, output: found.update(texts=output.tolist()))
    model({"image": images, "text_input": texts}, "itc")
    logits = [model({"image": image.expand(len(texts), -1, -1, -1), "text_input": texts}, "itm") for image in images]
    return found | {"match": torch.stack(logits)[..., 1].tolist()}


def captions():
    model = saved(BlipCaption(vit(192), bert(XBertLMHeadDecoder, 192), prompt="a picture of "), "caption")
    images, texts = pixels(), [BlipCaptionProcessor(model.prompt, 30)(text) for text in INPUTS["texts"][:3]]
    return {
        "texts": model.generate({"image": images}, num_beams=3, max_length=20, min_length=5),
        "loss": float(model({"image": images[:3], "text_input": texts}).loss),
    }


def answers():
    """One question at a time, as LAVIS's generation reads a batch's padding."""
    model = saved(BlipVQA(vit(WIDTH), bert(XBertEncoder, WIDTH), bert(XBertLMHeadDecoder, WIDTH)), "vqa")
    questions = [BlipQuestionProcessor()(text) for text in INPUTS["texts"]]
    return {
        method: [
            model.predict_answers({"image": image[None], "text_input": question}, 3, method, **more)[0]
            for image in pixels()[:6]
            for question in questions
        ]
        for method, more in {"generate": {}, "rank": {"answer_list": INPUTS["candidates"]}}.items()
    }


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        parts = vit(192), bert(XBertEncoder, 192), bert(XBertLMHeadDecoder, 192)
        saved(BlipPretrain(*parts, queue_size=8, embed_dim=16), "pretrain")
        outputs = {"32": retrieval(32), "48": retrieval(48), "captions": captions(), "answers": answers()}
    Path("outputs.json").write_text(json.dumps(outputs))
