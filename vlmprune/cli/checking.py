"""The `check` command."""

from typing import Annotated

from typer import Exit, Option

from vlmprune.cli.options import split

MOST_SHOWN = 40


def check(
    accept: Annotated[
        bool, Option("--accept", help="Take an intended change, and rebuild the generated files.")
    ] = False,
    only: Annotated[str | None, Option(help="files, which takes seconds, or cells.")] = None,
    methods: Annotated[str | None, Option(metavar="A,B", help="Recompute only these methods' cells.")] = None,
    device: Annotated[str | None, Option(help="Default: cpu, for which the tolerances were set.")] = None,
) -> None:
    """Fail if a committed number changed, a generated file is stale, a row is broken, or a recomputed cell drifted."""
    from vlmprune.gate.check import check

    result = check(only=only, methods=split(methods, "--methods"), accept=accept, device=device)
    for word, lines in (("Accepted", result.accepted), ("FAILED", result.faults)):
        for line in lines[:MOST_SHOWN]:
            print(f"{word}: {line}")
        if len(lines) > MOST_SHOWN:
            print(f"{word}: {len(lines) - MOST_SHOWN:,} more")
    if result.faults:
        print("If a change is intended, `vlmprune check --accept` takes it. A broken row must be mended.")
        raise Exit(1)
    print(f"The gate passes. {result.cells} cells were recomputed.")
