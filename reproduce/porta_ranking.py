"""Chooses PORTA's ranking group, which the paper leaves open, on pairs that no table scores or calibrates on.

    python reproduce/porta_ranking.py > results/v1/porta-ranking.csv

Prints the fidelity of each choice at the ratios of Table 1's `small` profile. Set VLMPRUNE_DATA to use local data.
"""

from dataclasses import replace

from vlmprune.core.cache import Cache
from vlmprune.core.definitions import find_task
from vlmprune.data.calibration import draw
from vlmprune.eval.metrics import fidelity
from vlmprune.eval.subject import Subject
from vlmprune.eval.task import Outputs, Task, TaskOptions
from vlmprune.models.loading import load_model
from vlmprune.pruning.method import Job, Method, Pruner
from vlmprune.runner.options import TableOptions
from vlmprune.runner.plan import Plan

HELD_OUT = 48

plan = Plan(1, TableOptions(profile="small", methods=["porta"]))
pool = plan.pools[plan.profile.calibration].load(plan.root)
pairs = draw(pool, plan.profile.samples, 0, plan.protocol)
unused = [replace(item, captions=item.captions[:1]) for item in pool.items if item not in pairs.items]
task = Task.build(find_task("retrieval"), replace(pool, items=unused), plan.protocol, TaskOptions(limit=HELD_OUT))
pruner = Pruner(load_model(plan.checkpoint, plan.pruning), Cache(None), sweep=True)


def embeddings(job: Job) -> Outputs:
    pruner.run(job)
    return task.run(Subject.as_it_is(pruner.model, plan.scoring))


dense = embeddings(plan.cells[0].job)
print("model,data_fingerprint,ratio,ranking,metric,value,ci_low,ci_high,n")
for cell in plan.cells[1:]:
    for ranking in ("row-exact", "layer-exact"):
        job = replace(cell.job, method=Method.read("porta", "standard", {"solver.ranking": ranking}), calibration=pairs)
        for name, m in fidelity(embeddings(job), dense).items():
            setting = f"{plan.checkpoint.name},{task.fingerprint[:12]},{job.budget.ratio},{ranking}"
            print(f"{setting},{name},{m.value:.4f},{m.low:.4f},{m.high:.4f},{m.n}", flush=True)
