"""The commands for a new method: `compare` and `check-method`."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from textwrap import fill, indent
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from vlmprune.cli.options import Device, Dtype, Json, Limit, Protocol, read_settings, single_settings
from vlmprune.cli.tables import (
    Data,
    Devices,
    DryRun,
    Executor,
    Model,
    Out,
    Part,
    Profile,
    Ratios,
    Seeds,
    Slurm,
    Split,
    Sweep,
    Update,
    table_options,
)

if TYPE_CHECKING:
    from vlmprune.runner.compare import Comparison

METHOD = "file.py:Name, a recipe file, or a name from `vlmprune list methods`."


def compare(
    challengers: Annotated[list[str], Argument(metavar="METHOD...", help=METHOD)],
    number: Annotated[str, Option("--table", metavar="N", help="1 to 6, 12 or 13.")],
    profile: Profile = "demo",
    part: Part = None,
    protocol: Protocol = None,
    data: Data = None,
    model: Model = None,
    methods: Annotated[str | None, Option(metavar="A,B", help="The baselines. Default: the table's.")] = None,
    ratios: Ratios = None,
    seeds: Seeds = None,
    settings: Sweep = None,
    split: Split = "test",
    limit: Limit = None,
    out: Out = Path("runs"),
    device: Devices = None,
    dtype: Dtype = None,
    executor: Executor = "local",
    slurm: Slurm = None,
    timed: Annotated[
        bool | None, Option(help="Prune once more, to time it. Default: unless it trains or is on dev.")
    ] = None,
    dry_run: DryRun = False,
    update: Update = False,
    as_json: Json = False,
) -> None:
    """Rank methods on a table's leaderboard, running only what the committed results lack."""
    options = table_options(number, locals())
    with redirect_stdout(sys.stderr):
        from vlmprune.runner import preview
        from vlmprune.runner.compare import compare, plan_comparison

        if dry_run:
            text = preview.dry_run(plan_comparison(challengers, number, update, options, dry=True))
        else:
            result = compare(challengers, number, out=out, update=update, timed=timed, **options)
    if dry_run:
        print(f"{text}\nThat is at most: a baseline does not run if it has committed rows on the same items.")
        return
    print(json.dumps(_as_data(result), indent=2) if as_json else _as_text(result))
    missed = any(board.places[each].missed for board in result.boards for each in result.challengers(board))
    if result.failures or missed:
        raise Exit(1)


def _as_text(result: "Comparison") -> str:
    from tabulate import tabulate

    from vlmprune.report import leaderboard

    parts = []
    for board in result.boards:
        parts.append(fill(f"{board.title}. {leaderboard.caption(board)}", 120))
        ranked = [each for each in result.challengers(board) if not board.places[each].missed]
        for header, rows in [leaderboard.ranking(board), *(leaderboard.leads(board, each) for each in ranked)]:
            parts.append(tabulate(rows, header, disable_numparse=True))
    parts += [f"FAILED: {cell}: {reason}" for cell, reason in result.failures.items()]
    return "\n\n".join([*parts, f"Wrote {', '.join(map(str, result.files))}"])


def _as_data(result: "Comparison") -> dict[str, object]:
    from vlmprune.report.leaderboard import as_data

    boards = []
    for board in result.boards:
        leads = {board.places[each].label: board.differences(each) for each in result.challengers(board)}
        differences = {name: {place.label: asdict(gap) for place, gap in own} for name, own in leads.items()}
        boards.append(as_data(board) | {"differences": differences})
    return {"boards": boards, "ran": result.ran, "failures": result.failures, "files": list(map(str, result.files))}


def check_method(
    method: Annotated[str, Argument(help=METHOD)],
    settings: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change the recipe.")] = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Try a method on tiny models: it must meet its budget, repeat itself, and survive saving."""
    changes = single_settings(read_settings(settings), "check-method")
    with redirect_stdout(sys.stderr):
        from vlmprune.runner.conformance import check_method

        trials = check_method(method, settings=changes, device=device)
    verdicts = {trial.verdict for trial in trials}
    conforms = "passed" in verdicts and "failed" not in verdicts
    if as_json:
        print(json.dumps({"conforms": conforms, "trials": list(map(asdict, trials))}, indent=2))
    else:
        for trial in trials:
            print(f"{trial.model} at {trial.budget}: {trial.verdict}\n{indent(trial.detail.strip(), '    ')}")
        print("It conforms." if conforms else "It does not conform.")
    if not conforms:
        raise Exit(1)
