"""Times tether and its quick setting beside SparseGPT: both towers of SigLIP at 60%, as in Table 1's `small` profile.

    VLMPRUNE_DATA=DATA python reproduce/tether_speed.py > results/v1/tether-speed.csv

Each runs once, with no cache, the smallest first. Use a quiet machine.
"""

import csv
import sys

from vlmprune.core.results import PRUNING
from vlmprune.runner.options import TableOptions
from vlmprune.runner.plan import Plan
from vlmprune.runner.timing import time_cell

QUICK = {"pairs": [40], "images": [1], "texts": [3], "iterations": [4]}


def main() -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["method", "variant", "device", "pairs", "seconds", "gigabytes"])
    for method, settings in (("sparsegpt", {}), ("tether", QUICK), ("tether", {})):
        plan = Plan(1, TableOptions("small", methods=[method], ratios=[0.6], settings=settings), scored=False)
        rows = {row.metric: row for row in time_cell(plan, plan.load()[0][-1]) if row.task == PRUNING}
        first, peak = rows["seconds"], rows["gigabytes"].value
        writer.writerow([method, first.variant, first.device, first.calib_n, f"{first.value:.0f}", f"{peak:.1f}"])
        sys.stdout.flush()


if __name__ == "__main__":
    main()
