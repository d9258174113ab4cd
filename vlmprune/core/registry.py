"""Names, and the code that they stand for. The code is imported only when it is used."""

from pkgutil import resolve_name
from typing import Any

from vlmprune.core.errors import UserError, unknown
from vlmprune.core.plugins import installed

REGISTRY = {
    "step": {
        "one-shot": "vlmprune.pruning.oneshot:OneShot",
        "tokens": "vlmprune.pruning.tokens:Tokens",
        "train": "vlmprune.pruning.training.step:Trained",
        "upop": "vlmprune.baselines.upop:UPop",
        "madtp": "vlmprune.baselines.madtp:Madtp",
        "comp": "vlmprune.methods.comp.step:Comp",
        "tether": "vlmprune.methods.tether.step:Tether",
        "varied": "vlmprune.methods.varied:Varied",
    },
    "token policy": {
        "fastv": "vlmprune.baselines.fastv:FastV",
        "pdrop": "vlmprune.baselines.pdrop:PDrop",
        "dart": "vlmprune.baselines.dart:Dart",
        "visionzip": "vlmprune.baselines.visionzip:VisionZip",
        "random": "vlmprune.baselines.controls:Random",
        "downscale": "vlmprune.baselines.controls:Downscale",
        "madtp": "vlmprune.baselines.madtp:DynamicTokens",
        "comp": "vlmprune.methods.comp.modes:JointDrop",
    },
    "score": {
        "magnitude": "vlmprune.baselines.magnitude:score",
        "wanda": "vlmprune.baselines.wanda:score",
        "sparsegpt": "vlmprune.baselines.sparsegpt:score",
        "multiflow": "vlmprune.baselines.multiflow:score",
        "porta": "vlmprune.methods.porta:score",
        "porta-released": "vlmprune.methods.porta_released:score",
    },
    "allocation": {
        "uniform": "vlmprune.pruning.parts:uniform",
        "ecoflap": "vlmprune.baselines.ecoflap:allocate",
        "multiflow": "vlmprune.baselines.multiflow:allocate",
        "owl": "vlmprune.baselines.owl:allocate",
        "porta": "vlmprune.methods.porta:allocate",
        "porta-covariance": "vlmprune.methods.porta:allocate_in_full",
        "porta-released": "vlmprune.methods.porta_released:allocate",
    },
    "solver": {
        "mask": "vlmprune.pruning.parts:mask",
        "sparsegpt": "vlmprune.baselines.sparsegpt:solve",
        "alps": "vlmprune.baselines.alps:solve",
    },
    "sample": {"atv": "vlmprune.baselines.atv:sample"},
    "model family": {
        "clip": "vlmprune.models.transformers_clip:Clip",
        "siglip": "vlmprune.models.transformers_clip:Siglip",
        "open_clip": "vlmprune.models.openclip:OpenClip",
        "blip": "vlmprune.models.blip:build",
        "idefics3": "vlmprune.models.smolvlm:Idefics3",
        "smolvlm": "vlmprune.models.smolvlm:SmolVLM",
        "qwen2_vl": "vlmprune.models.qwen:Qwen2VL",
        "qwen2_5_vl": "vlmprune.models.qwen:Qwen25VL",
        "llava": "vlmprune.models.llava:Llava",
        "llava-original": "vlmprune.models.llava_original:OriginalLlava",
        "diffusers": "vlmprune.models.diffusion:TextEncoders",
    },
    "task kind": {
        "zeroshot": "vlmprune.eval.zeroshot:ZeroShot",
        "retrieval": "vlmprune.eval.retrieval:Retrieval",
        "scienceqa": "vlmprune.eval.scienceqa:ScienceQA",
        "vqa": "vlmprune.eval.vqa:VQA",
        "textvqa": "vlmprune.eval.vqa:TextVQA",
        "gqa": "vlmprune.eval.vqa:GQA",
        "mme": "vlmprune.eval.mme:MME",
        "mmbench": "vlmprune.eval.mmbench:MMBench",
        "pope": "vlmprune.eval.pope:Pope",
        "nlvr": "vlmprune.eval.nlvr:Nlvr",
        "captions": "vlmprune.eval.captions:Captions",
    },
}


GROUPS = {"model family": "models", "task kind": "tasks"}  # of entry points


def names(kind: str) -> list[str]:
    return [*REGISTRY[kind], *(installed(GROUPS[kind]) if kind in GROUPS else ())]


def resolve(kind: str, name: Any) -> Any:
    """A recipe may hold a user's function or class in place of a name. No name ever leads to a user's file."""
    if callable(name):
        if getattr(name, "role", kind) != kind:
            raise UserError(f"{name.__name__} is given as the {kind}, but its role is {name.role}.")
        return name
    if not isinstance(name, str) or not (name in REGISTRY[kind] or name in names(kind)):
        raise unknown(kind, name, names(kind))
    return resolve_name(REGISTRY[kind][name]) if name in REGISTRY[kind] else installed(GROUPS[kind])[name].load()
