"""The `list` command."""

import json
from typing import Annotated

from typer import Argument

from vlmprune.cli.options import Json
from vlmprune.core.errors import unknown

MODELS = [
    ("clip", "transformers", "laion/CLIP-ViT-bigG-14-laion2B-39B-b160k"),
    ("siglip", "transformers", "google/siglip-base-patch16-224"),
    ("open_clip", "open_clip", "open_clip:ViT-B-16-SigLIP/webli"),
    ("blip", "transformers, BLIP, LAVIS", "Salesforce/blip-vqa-base, compact-nlvr"),
    ("idefics3", "transformers", "HuggingFaceTB/SmolVLM-256M-Instruct"),
    ("smolvlm", "transformers", "HuggingFaceTB/SmolVLM2-2.2B-Instruct"),
    ("qwen2_vl", "transformers", "Qwen/Qwen2-VL-2B-Instruct"),
    ("qwen2_5_vl", "transformers", "Qwen/Qwen2.5-VL-3B-Instruct"),
    ("llava", "transformers", "llava-hf/llava-1.5-7b-hf"),
    ("llava-original", "LLaVA", "liuhaotian/llava-v1.5-7b"),
    ("diffusers", "diffusers", "stabilityai/stable-diffusion-xl-base-1.0"),
]
KINDS = ["methods", "models", "tasks", "datasets", "tables"]


def catalogue(kind: str) -> list[dict[str, str]]:
    from vlmprune.core.definitions import defined, find_dataset, find_task
    from vlmprune.core.grid import find_grid
    from vlmprune.core.plugins import installed
    from vlmprune.core.recipe import builtin_recipes, find_recipe

    match kind:
        case "methods":
            recipes = map(find_recipe, builtin_recipes() | installed("methods"))
            return [{"name": name, "summary": recipe.summary} for name, recipe in recipes]
        case "models":
            models = MODELS + [(name, point.module, "") for name, point in installed("models").items()]
            return [{"name": name, "library": library, "example": example} for name, library, example in models]
        case "tasks":
            tasks = {name: find_task(name) for name in defined("task") | installed("tasks")}
            return [{"name": name, "kind": task.kind, "title": task.title} for name, task in tasks.items()]
        case "datasets":
            return [{"name": n, "splits": ", ".join(find_dataset(n).splits)} for n in defined("dataset")]
        case "tables":
            tables = {name: find_grid(name) for name in sorted(defined("table"), key=int)}
            return [
                {"name": n, "profiles": ", ".join(g.profiles), "title": g.title, "parts": ", ".join([g.name, *g.parts])}
                for n, g in tables.items()
            ]
    raise unknown("list", kind, KINDS)


def list_things(kind: Annotated[str, Argument(metavar="|".join(KINDS))], as_json: Json = False) -> None:
    """Show what exists."""
    from tabulate import tabulate

    rows = catalogue(kind)
    print(json.dumps({kind: rows}, indent=2) if as_json else tabulate(rows, "keys", disable_numparse=True))
