"""Run the gate, or accept what it finds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vlmprune.core.errors import UserError, unknown
from vlmprune.core.files import PACKAGE, checkout, resource
from vlmprune.core.progress import say
from vlmprune.core.recipe import builtin_recipes
from vlmprune.core.results import read_results
from vlmprune.gate import ledger
from vlmprune.gate.files import broken_rows, measured_files, stale_files
from vlmprune.report.build import write_report

PARTS = ("files", "cells")


@dataclass
class Check:
    faults: list[str] = field(default_factory=list)  # the gate passes if there are none
    accepted: list[str] = field(default_factory=list)
    cells: int = 0  # how many were recomputed


def check(
    *, only: str | None = None, methods: Sequence[str] | None = None, accept: bool = False, device: str | None = None
) -> Check:
    """Check the clone in the working folder, or else the installed copy.

    `accept` rebuilds the generated files, and takes today's numbers for the right ones. It never takes a broken row.
    """
    if only not in (None, *PARTS):
        raise unknown("part", only, PARTS)
    root = checkout() if accept else Path.cwd() if ledger.LEDGER.exists() else resource()
    if accept and ledger.LEDGER.exists() and Path.cwd().resolve() != root:
        raise UserError(f"vlmprune is installed from {root}, not from this clone. Run `pip install -e .` here.")
    say(f"Checking {root} with the code in {PACKAGE}")
    result = Check(list(broken_rows(root)))
    if result.faults:
        result.faults += ledger.changes(root)
        return result
    known = _methods(root)
    for name in methods or ():
        if name not in known:
            raise unknown("method", name, known)
    if only != "cells":
        found = [*ledger.changes(root), *_stale(root)]
        (result.accepted if accept else result.faults).extend(found)
        if accept:
            write_report(update=True)
            ledger.accept(root)
    if only != "files":
        _check_cells(result, root, {name: known[name] for name in methods or known}, methods is None, accept, device)
    return result


def _stale(root: Path) -> list[str]:
    try:
        return list(stale_files(root))
    except UserError as error:
        return [str(error)]


def _methods(root: Path) -> dict[str, str]:
    """All that are built in or have committed rows, each as a command names it."""
    rows = (row for path in measured_files(root) for row in read_results(path))
    contributed = {row.method: str(root / row.source) for row in rows if row.source}
    return {name: name for name in builtin_recipes() if name != "dense"} | contributed


def _check_cells(
    result: Check, root: Path, methods: dict[str, str], every: bool, accept: bool, device: str | None
) -> None:
    """Readings that are within their tolerance are left as they are, so that small changes cannot add up unseen."""
    from vlmprune.gate.pins import drift, read_pins, recompute, write_pins

    pins, seen, found = read_pins(root), set(), result.accepted if accept else result.faults
    for name, group, readings in recompute(methods, device):
        seen.add(name)
        found += (moved := list(drift(name, group, readings, pins)))
        if moved and accept:
            pins[name] = {kind: list(own.values()) for kind, own in readings.items()}
            write_pins(root, pins)
    result.cells = len(seen)
    if every and (gone := sorted(pins.keys() - seen)):
        found += [f"{name} has accepted readings, but is no longer run" for name in gone]
        if accept:
            write_pins(root, {name: pins[name] for name in seen})
