"""Times tether's quick setting beside SparseGPT: both towers of SigLIP at 60%, calibrated as in Table 1.

    VLMPRUNE_DATA=DATA python reproduce/tether_speed.py > results/v1/tether-speed.csv

Each runs once, with no cache. Use a quiet machine.
"""

import csv
import sys

from vlmprune.runner.options import TableOptions
from vlmprune.runner.plan import Plan
from vlmprune.runner.timing import time_cell

QUICK = {"pairs": [40], "images": [1], "texts": [3], "iterations": [4]}


def main() -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["method", "variant", "device", "pairs", "seconds"])
    for method, settings in (("sparsegpt", {}), ("tether", QUICK)):
        plan = Plan(1, TableOptions("small", methods=[method], ratios=[0.6], settings=settings), scored=False)
        (row,) = (row for row in time_cell(plan, plan.load()[0][-1]) if row.metric == "seconds")
        writer.writerow([method, row.variant, row.device, row.calib_n, f"{row.value:.0f}"])
        sys.stdout.flush()


if __name__ == "__main__":
    main()
