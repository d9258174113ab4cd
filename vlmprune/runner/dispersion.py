"""How widely a model's activations are spread, by modality: the observation that PORTA starts from."""

from dataclasses import replace
from pathlib import Path

import torch

from vlmprune.core.cache import Cache
from vlmprune.core.dispersion import Dispersion, dispersion_file
from vlmprune.core.files import make_folder
from vlmprune.data.calibration import draw
from vlmprune.models.loading import load_model
from vlmprune.pruning.context import Context
from vlmprune.runner.options import TableOptions
from vlmprune.runner.plan import Plan


def plan_dispersion(options: TableOptions) -> Plan:
    return Plan(1, replace(options, methods=["porta"]), scored=False)


def measure_dispersion(plan: Plan, out: Path, roots: list[Path]) -> list[Path]:
    """Of every layer's input, on the dense model and calibration pairs of Table 1."""
    files = [dispersion_file(root, plan.options.profile) for root in roots]
    for path in files:
        make_folder(path.parent)
        Dispersion.read(path)
    (wanted,) = plan.draws
    pool = plan.pools[wanted.source].load(plan.root, plan.profile.whole_datasets)
    pairs = draw(pool, wanted.samples, wanted.seed, plan.protocol)
    adapter = load_model(plan.checkpoint, plan.pruning)
    context = Context(adapter, list(adapter.towers.values()), pairs, plan.pruning.batch_size, Cache(None), "")
    moments, rows = context.dense_moments(), []
    for tower in context.towers:
        for index, block in enumerate(tower.blocks):
            for layer in {layer.reader: layer for layer in reversed(block.layers)}.values():
                statistics = moments[layer]
                channels = {"rms": statistics.squares / statistics.tokens, "std": statistics.variance}
                for name, squares in channels.items():
                    quantiles = squares.sqrt().cpu().quantile(torch.tensor([0, 0.05, 0.5, 0.95, 1]))
                    least, low, median, high, most = (float(f"{value:.4g}") for value in quantiles)
                    rows.append(
                        Dispersion(
                            model=plan.checkpoint.name,
                            protocol=plan.protocol.name,
                            calib_source=pairs.name,
                            calib_n=len(pairs),
                            calib_fingerprint=pairs.fingerprint[:12],
                            statistic=name,
                            tower=tower.name,
                            block=index,
                            layer=layer.name,
                            least=least,
                            p5=low,
                            median=median,
                            p95=high,
                            most=most,
                        )
                    )
    for path in files:
        Dispersion.merge(path, rows)
    return files
