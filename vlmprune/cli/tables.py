"""The commands that work on tables."""

import sys
from contextlib import redirect_stdout
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from vlmprune.cli.options import Device, Dtype, Limit, Protocol, read_settings, split
from vlmprune.runner.options import TableOptions

Profile = Annotated[str, Option(help="demo, small or paper.")]
Part = Annotated[
    str | None, Option(help="One of the parts in `list tables`. Default: all; with --model or a method, the first.")
]
Data = Annotated[Path | None, Option(help="A folder with one subfolder per dataset. Default: $VLMPRUNE_DATA.")]
Model = Annotated[str | None, Option(help="Another model than the profile's.")]
Out = Annotated[Path, Option(help="The folder for results, tables and the cache.")]
Update = Annotated[bool, Option("--update", help="Write to the checkout's committed results/ and tables/.")]


Ratios = Annotated[str | None, Option(metavar="R,S", help="Shares to remove or patterns, such as 0.5,2:4.")]
Seeds = Annotated[int | None, Option(help="How many calibration draws. Default: the profile's.")]
Sweep = Annotated[list[str] | None, Option("--set", metavar="KEY=V1,V2", help="Sweep a setting.")]
Split = Annotated[str, Option(help="test, or dev to tune on other items than those that are reported.")]
Devices = Annotated[str | None, Option(help="cpu, cuda:N, or several to spread cells over. Default: every GPU.")]
Executor = Annotated[str, Option(help="local, or slurm to send the cells as a job array.")]
Slurm = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="An option of sbatch, such as partition=gpu.")]
DryRun = Annotated[bool, Option("--dry-run", help="List cells, downloads, memory and time; run nothing.")]


def table_options(number: str, given: dict[str, Any]) -> dict[str, Any]:
    """The fields of `TableOptions` among a command's arguments. Mistakes are answered before torch is imported."""
    from vlmprune.core.files import checkout
    from vlmprune.core.grid import find_grid
    from vlmprune.core.recipe import find_recipe

    options = {each.name: given[each.name] for each in fields(TableOptions) if each.name != "challengers"}
    options |= {name: split(given[name], f"--{name}") for name in ("methods", "ratios")}
    options["settings"] = read_settings(given["settings"])
    options["slurm"] = dict(entry.partition("=")[::2] for entry in given["slurm"] or ())
    TableOptions(**options)
    grid = find_grid(number, given["part"])
    if given["update"]:
        checkout()
    grid.profile(given["profile"])
    for ratio in options["ratios"] or ():
        grid.budget(ratio)
    with redirect_stdout(sys.stderr):
        for method in [*(options["methods"] or ()), *given.get("challengers", ())]:
            find_recipe(method)
    return options


def table(
    number: Annotated[str, Argument(metavar="N", help="See `vlmprune list tables`.")],
    profile: Profile = "demo",
    part: Part = None,
    protocol: Protocol = None,
    data: Data = None,
    model: Model = None,
    methods: Annotated[
        str | None, Option(metavar="A,B", help="Names, recipe files or file.py:Name. Dense always runs.")
    ] = None,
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
    timed: Annotated[bool, Option("--timed", help="Prune once more, for the leaderboard's time and memory.")] = False,
    dry_run: DryRun = False,
    strict: Annotated[bool, Option("--strict", help="Exit with 1 unless the results agree with a reference.")] = False,
    update: Update = False,
) -> None:
    """Run a table, write its CSV and LaTeX, and compare it with its reference."""
    options = table_options(number, locals())

    from vlmprune.core.files import resource
    from vlmprune.core.grid import find_grid, find_parts
    from vlmprune.core.results import read_results, results_file
    from vlmprune.report.compare import compare_parts
    from vlmprune.runner import preview
    from vlmprune.runner.plan import Plan
    from vlmprune.runner.table import run_table

    if dry_run:
        print(
            "\n\n".join(
                preview.dry_run(Plan(number, each, dry=True)) for each in TableOptions(**options).by_part(number)
            )
        )
        return
    committed = read_results(results_file(resource(), TableOptions(**options).label, int(number)))
    grid, run = find_grid(number, part), run_table(number, out=out, update=update, timed=timed, **options)
    comparison = compare_parts(find_parts(number).values(), run.rows, committed)
    print(f"{comparison.text}\n")
    if comparison.compared:
        print(f"{comparison.compared - comparison.differing} of {comparison.compared} cells agree with the reference.")
    elif grid.kind != "timing":
        print("No reference has this model, protocol and data.")
    for cell, reason in run.failures.items():
        print(f"FAILED: {cell}: {reason}")
    print("Wrote", ", ".join(map(str, run.files)))
    if grid.reported and grid.profile(profile).stand_in:
        print(f"At the paper's scale, on a GPU: vlmprune table {number} --profile paper")
    if run.failures or (strict and (comparison.differing or not comparison.compared)):
        raise Exit(1)


def figures(
    profile: Profile = "demo",
    part: Annotated[str | None, Option(help="dispersion or comp. Default: both; with --model, the first.")] = None,
    protocol: Protocol = None,
    data: Data = None,
    model: Model = None,
    out: Out = Path("runs"),
    device: Device = None,
    dtype: Dtype = None,
    update: Update = False,
) -> None:
    """Measure and draw PORTA's activation dispersion, and CoMP's interference, schedule, layers and patches."""
    from vlmprune.runner.figures import run_figures

    files = run_figures(
        profile,
        part=part,
        protocol=protocol,
        data=data,
        model=model,
        device=device,
        dtype=dtype,
        out=out,
        update=update,
    )
    print("Wrote", ", ".join(map(str, files)))


def fetch(
    number: Annotated[str, Option("--table", metavar="N")],
    profile: Profile = "demo",
    part: Part = None,
    data: Data = None,
    model: Model = None,
) -> None:
    """Download a table's model and data, and name what must be got by hand."""
    from vlmprune.runner.fetch import fetch

    missing = fetch(number, profile, part=part, data=data, model=model)
    print("\n\n".join(missing) or "Everything is ready.")
    if missing:
        raise Exit(1)


def report(out: Out = Path("runs"), update: Update = False) -> None:
    """Rebuild LaTeX, Markdown, figures, the leaderboard and the verdicts from the CSV files alone."""
    from vlmprune.report.build import write_report

    print("Wrote", ", ".join(map(str, write_report(out, update))))
