"""Download what a table needs."""

from pathlib import Path

from vlmprune.core.errors import UserError
from vlmprune.core.grid import Grid, find_grid
from vlmprune.core.progress import say
from vlmprune.data.sources import Dataset, data_root, task_datasets
from vlmprune.runner.options import TableOptions
from vlmprune.runner.plan import find_model


def fetch(
    table: int | str,
    profile: str = "demo",
    *,
    part: str | None = None,
    data: str | Path | None = None,
    model: str | Path | None = None,
) -> list[str]:
    """Download the model and the data that are not on disk. Returns what could not be had, each with its remedy."""
    grids = [find_grid(table, each.part) for each in TableOptions(profile, part, model=model).by_part(table)]
    return list(dict.fromkeys(lack for grid in grids for lack in _fetch(grid, profile, data_root(data), model)))


def _fetch(grid: Grid, profile: str, root: Path | None, model: str | Path | None) -> list[str]:
    settings = grid.profile(profile)
    missing = []
    try:
        checkpoint = find_model(grid, settings, model, root)
        say(f"{checkpoint.name}: {sum(path.stat().st_size for path in checkpoint.weights) / 1e9:.1f} GB ready")
    except UserError as error:
        remedy = f"Or: get https://huggingface.co/{settings.model} into a folder so named, and pass it as --model."
        missing.append(str(error) if model or settings.arch else f"{error}\n{remedy}")
    pools = [Dataset.named(name, "calib") for name in (settings.calibration, *settings.more_draws.sources)]
    pools += [Dataset.named(name, split) for split, name in settings.lessons.items()]
    for dataset in [*task_datasets(settings).values(), *pools]:
        try:
            say(f"{dataset}: {dataset.load(root, settings.whole_datasets).size:,} items ready")
        except UserError as error:
            missing.append(f"{dataset}: {error}")
    return missing
