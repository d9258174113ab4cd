"""Measure what the papers' figures show, and draw them."""

from pathlib import Path

from vlmprune.core.errors import unknown
from vlmprune.core.files import checkout
from vlmprune.report.build import write_figures
from vlmprune.runner.comp_figures import measure_comp, plan_comp
from vlmprune.runner.dispersion import measure_dispersion, plan_dispersion
from vlmprune.runner.options import TableOptions

PARTS = {"dispersion": (plan_dispersion, measure_dispersion), "comp": (plan_comp, measure_comp)}


def run_figures(
    profile: str = "demo",
    *,
    part: str | None = None,
    protocol: str | None = None,
    data: str | Path | None = None,
    model: str | Path | None = None,
    device: str | None = None,
    dtype: str | None = None,
    out: str | Path = "runs",
    update: bool = False,
) -> list[Path]:
    """Both parts, unless one is named. A `model` is meant for one part: `dispersion`, if unnamed."""
    if part and part not in PARTS:
        raise unknown("part", part, PARTS)
    roots = [Path(out), checkout()] if update else [Path(out)]
    options = TableOptions(profile, protocol=protocol, data=data, model=model, device=device, dtype=dtype)
    chosen = [PARTS[part or "dispersion"]] if part or model else PARTS.values()
    planned = [(plan(options), measure) for plan, measure in chosen]
    files = [path for plan, measure in planned for path in measure(plan, Path(out), roots)]
    return files + [path for root in roots for path in write_figures(root, root / "tables")]
