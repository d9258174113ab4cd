"""Options that several commands take, and how their text is read."""

from typing import Annotated, Any

from typer import Argument, Option

from vlmprune.core.errors import UserError

Model = Annotated[str, Argument(help="A hub id, a folder, open_clip:NAME/TAG, or a weights file with --arch.")]
SOURCE = "A dataset's name, an image folder, or a Parquet, CSV or JSON Lines file."
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. Default: a GPU if there is one.")]
Dtype = Annotated[str | None, Option(help="Precision of forward passes: float32, bfloat16 or float16.")]
Protocol = Annotated[str | None, Option(help="standard, or published to repeat what the paper did.")]
Arch = Annotated[str | None, Option(help="Of a weights file: open_clip's NAME[/TAG], or blip-retrieval, blip-vqa, ...")]
Resolution = Annotated[int | None, Option(metavar="PIXELS", help="Show images at this size, if the model allows it.")]
BatchSize = Annotated[int | None, Option(help="Images per batch. Default: 8 on a CPU, 64 on a GPU.")]
Limit = Annotated[int | None, Option(help="Score a fixed random subset of this many images or questions.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]


def split(text: str | None, option: str) -> list[str] | None:
    """Read `a,b`."""
    if text is None:
        return None
    if not (parts := [part.strip() for part in text.split(",") if part.strip()]):
        raise UserError(f"{option} is empty. Give one value, or several with commas between them.")
    return parts


def read_settings(entries: list[str] | None) -> dict[str, list[Any]]:
    """Read each `key=v1,v2`. Values are YAML, as in a recipe."""
    from vlmprune.core.schema import parse_yaml

    settings = {}
    for entry in entries or ():
        key, equals, values = entry.partition("=")
        if not equals or not key.strip() or key.strip() in settings:
            raise UserError(f"Cannot read --set {entry}. Write each key once, as in --set allocation.alpha=5.")
        settings[key.strip()] = [parse_yaml(value, f"--set {entry}") for value in split(values, f"--set {key}") or ()]
    return settings


def single_settings(settings: dict[str, list[Any]], command: str) -> dict[str, Any]:
    if any(len(values) > 1 for values in settings.values()):
        raise UserError(f"{command} runs one recipe, so --set takes one value a key. `vlmprune table` sweeps several.")
    return {key: values[0] for key, values in settings.items()}
