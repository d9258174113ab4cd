"""A small cell for every method, computed afresh and set beside its accepted readings."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from vlmprune.core.budget import DENSE
from vlmprune.core.cache import Cache
from vlmprune.core.errors import UserError
from vlmprune.core.files import read_text, resource, write_text
from vlmprune.core.progress import say
from vlmprune.core.schema import Strict, read_yaml
from vlmprune.gate.readings import Readings, readings
from vlmprune.pruning.method import Method
from vlmprune.runner.cells import Bench
from vlmprune.runner.options import TableOptions
from vlmprune.runner.plan import Plan

PINS = Path("results", "gate", "pins.json")


class Group(Strict):
    """Changes to a table's demo profile that make its cells quick."""

    table: int
    trains: bool
    methods: list[str] | None = None  # if it is for these alone
    limit: int
    changes: dict[str, Any]
    settings: dict[str, Any] = {}  # for every method, beside the profile's for some
    tolerances: dict[str, float]  # by the kind of reading

    def takes(self, method: Method) -> bool:
        return method.trains == self.trains and (self.methods is None or method.name in self.methods)


class Groups(Strict):
    groups: dict[str, Group]

    def plans(self, methods: dict[str, str], device: str | None) -> Iterator[tuple[str, Group, Plan]]:
        """A method goes to the first group that can run it."""
        left = [Method.read(source, "standard") for source in methods.values()]
        for title, group in self.groups.items():
            if own := [method for method in left if group.takes(method)]:
                dense = _plan(group, {}, device)
                own = [method for method in own if _fits(method, dense)]
            if own:
                yield title, group, _plan(group, {method.name: methods[method.name] for method in own}, device)
            left = [method for method in left if method not in own]
        if left:
            raise UserError(f"No group of reproduce/gate.yaml can run {left[0].name}. Add one that can.")


def _plan(group: Group, methods: dict[str, str], device: str | None) -> Plan:
    options = TableOptions(methods=list(methods.values()), limit=group.limit, device=device or "cpu")
    own = group.changes.get("settings", {})
    settings = {name: group.settings | own.get(name, {}) for name in methods}
    return Plan(group.table, options, changes=group.changes | {"settings": settings})


def _fits(method: Method, dense: Plan) -> bool:
    budget = dense.grid.budget(dense.profile.ratios[0]) if method.removes else DENSE
    try:
        replace(dense.cells[0].job, method=method, budget=budget).check(dense.shapes)
    except UserError:
        return False
    return True


def recompute(methods: dict[str, str], device: str | None) -> Iterator[tuple[str, Group, Readings]]:
    """Each cell's name and readings, with no cache. `methods` says how each is named on the command line."""
    for title, group, plan in list(read_yaml(Groups, resource("reproduce", "gate.yaml")).plans(methods, device)):
        cells, tasks = plan.load()
        bench = Bench(plan, tasks, Cache(None))
        for cell in cells:
            say(f"Recomputing {(name := f'{cell.job.method.name} on {title}')}")
            yield name, group, readings(bench, cell)


def drift(name: str, group: Group, fresh: Readings, pins: dict[str, dict[str, list[float]]]) -> Iterator[str]:
    """The worst reading of each kind that is out of its tolerance."""
    if name not in pins:
        yield f"{name} has no accepted readings"
        return
    for kind in dict.fromkeys([*fresh, *pins[name]]):
        ours, pinned, tolerance = fresh.get(kind, {}), pins[name].get(kind, []), group.tolerances[kind]
        if len(ours) != len(pinned):
            yield f"{name}: {kind} has {len(ours)} readings, but {len(pinned)} were accepted"
            continue
        gaps = [(abs(value - pin), place, value, pin) for (place, value), pin in zip(ours.items(), pinned, strict=True)]
        if off := [gap for gap in gaps if not gap[0] <= tolerance]:
            _, place, value, pin = max(off)
            others = f", and {len(off) - 1} more like it" * (len(off) > 1)
            yield f"{name}: {kind} of {place} is {value:.7g}, but {pin:.7g} ± {tolerance:g} was accepted{others}"


def read_pins(root: Path) -> dict[str, dict[str, list[float]]]:
    return json.loads(read_text(root / PINS))


def write_pins(root: Path, pins: dict[str, dict[str, list[float]]]) -> None:
    """A line for each kind of reading, so that a diff shows what moved."""
    cells = (
        f"{json.dumps(name)}: {{\n"
        + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in pins[name].items())
        + "\n}"
        for name in sorted(pins)
    )
    write_text(root / PINS, "{\n" + ",\n".join(cells) + "\n}\n")
