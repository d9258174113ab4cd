"""Tables of measured rows."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from vlmprune.core.budget import DENSE
from vlmprune.core.definitions import find_dataset, find_task
from vlmprune.core.grid import DEV, Grid, Variant, describe
from vlmprune.core.recipe import builtin_recipes, find_recipe
from vlmprune.core.results import SEARCH, WEIGHTS, Result
from vlmprune.report.sheet import FIDELITY, MEAN, REMOVED, UNPARSED, ZEROS, Entry, Line, Sheet

Labels = dict[tuple[str, str], str]  # by method and variant
COSTS = {"gmacs": "GMACs", "gmacs_model": "With vision", "gmacs_paper": "Papers' GFLOPs", "parameters": "M parameters"}
SEARCHED = {"stages": "Stages", "steps": "Search steps", "reads": "Extra reads"}
INTERVALS = "Scores are percentages with 95% intervals over the test items"


def measured_sheets(grid: Grid, rows: Sequence[Result], show_missing: bool = True) -> list[Sheet]:
    """One sheet for each set of rows that may be compared: the same model, protocol, precision and items."""
    boards = defaultdict(list)
    for row in rows:
        boards[row.board].append(row)
    ordered = sorted(boards.values(), key=lambda board: -sum(item_counts(board).values()))
    return [_sheet(grid, board, show_missing) for board in ordered]


def item_counts(rows: Sequence[Result]) -> dict[str, int]:
    """How many images or questions each task scored."""
    return {row.task: row.n for metric in ("fidelity", "fidelity_image") for row in rows if row.metric == metric}


def _sheet(grid: Grid, rows: list[Result], show_missing: bool) -> Sheet:
    first, grid = rows[0], grid.under(rows[0].profile)
    labels = {(variant.method, describe(variant.settings)): variant.label for variant in grid.variants()}
    order = {key: index for index, key in enumerate(labels)}
    last = {method: index for (method, _), index in order.items()}  # what --set varies follows its method
    labels = {(name, ""): Variant.plain(name).label for name in builtin_recipes()} | labels
    cells = defaultdict(list)
    for row in rows:
        cells[row.cell].append(row)
    drawn = [row for row in rows if row.calib_n]  # a trained row's fingerprint also covers its training data
    draws = {(row.calib_source, row.calib_n, row.seed, row.train_steps > 0, row.calib_fingerprint) for row in drawn}
    several, mixed = len({draw[:2] for draw in draws}) > 1, len({draw[:4] for draw in draws}) < len(draws)
    lines = [_line(grid, cell, labels, several, mixed) for cell in cells.values()]
    lines += _missing(grid, first, lines) if show_missing else []
    lines.sort(
        key=lambda line: (
            (line.kind != "sparsity", line.kind, line.ratio),
            order.get((line.method, line.variant), last.get(line.method, len(order))),
            line.pairs,
        )
    )
    found = list(dict.fromkeys(title for line in lines for title in line.entries))
    columns = [column.title for column in grid.columns if column.title in found]
    details = [MEAN] * (grid.mean and len(columns) > 1)
    for line in lines if details else ():
        line.add_mean(columns, digits=1)
    details += [title for title in (UNPARSED, FIDELITY, ZEROS, REMOVED) if title in found]
    details += [title for cost in COSTS.values() for title in found if title.partition(": ")[0] == cost]
    details += [title for title in reversed(found) if title.startswith(f"{ZEROS}: ") and grid.kind != "sweep"]
    details += [title for title in SEARCHED.values() if title in found]
    caption = _caption(grid, rows, lines, columns)
    return Sheet(f"Measured: {first.profile} profile", first.model, caption, columns, details, lines)


def _line(grid: Grid, rows: list[Result], labels: Labels, name_pairs: bool, name_fingerprint: bool) -> Line:
    first = rows[0]
    plain = [labels.get((first.method, ""), first.method), first.variant]
    title = labels.get((first.method, first.variant)) or ", ".join(filter(None, plain))
    details = [f"{first.calib_n} of {first.calib_source}"] * name_pairs + [f"seed {first.seed}"] * bool(first.seed)
    details += [f"calibration {first.calib_fingerprint}"] * name_fingerprint
    entries = {REMOVED if grid.flops else ZEROS: Entry(100 * first.achieved, unit="%")}
    for row in rows:
        if row.metric in COSTS:
            entries |= _cost(row, several=len(item_counts(rows)) > 1)
        for column in grid.columns:
            if column.metric == row.metric and column.task in (None, row.task):
                exact = grid.kind == "timing"
                entries[column.title] = Entry(row.value) if exact else Entry(row.value, row.ci_low, row.ci_high, row.n)
        if row.task == WEIGHTS:
            entries[f"{ZEROS}: {row.metric.removeprefix('zeros_')}"] = Entry(row.value, unit="%")
        if row.task == SEARCH:
            entries[SEARCHED[row.metric]] = Entry(row.value, digits=0)
        if row.metric == "unparsed":
            entries[UNPARSED] = Entry(round(row.value * row.n / 100), digits=0)
    if fidelities := [row.value for row in rows if row.metric == "fidelity"]:
        entries[FIDELITY] = Entry(fmean(fidelities), digits=3)
    label, pairs = ", ".join([title, *(details if first.calib_n else ())]), (first.calib_source, first.calib_n)
    return Line(
        first.method,
        label,
        first.budget_kind,
        first.ratio,
        entries,
        first.notes,
        first.variant,
        title,
        pairs,
        first.seed,
        first.train_steps,
    )


def _cost(row: Result, several: bool) -> dict[str, Entry]:
    """To three significant digits or more. Of several tasks, each has its own column of MACs."""
    title, value = COSTS[row.metric], row.value
    if row.metric == "parameters":
        value /= 1e6
    elif several:
        title += f": {row.task}"
    return {title: Entry(value, digits=max(2 - math.floor(math.log10(value)), 1))}


def _missing(grid: Grid, first: Result, lines: list[Line]) -> list[Line]:
    """The cells of the grid that have no rows."""
    profile = grid.profile(first.profile)
    draws = profile.draws(grid.protocol(first.protocol).calibration_samples)
    present = {(line.method, line.variant, line.kind, line.ratio, line.pairs[1] and line.pairs) for line in lines}
    missing = []
    for variant in grid.variants(profile):
        budgets = [each for each in map(grid.budget, profile.ratios) if profile.reaches(variant.method, each)]
        for budget in budgets if find_recipe(variant.method)[1].removes else [DENSE]:
            key = (variant.method, describe(variant.settings), budget.kind, budget.ratio)
            blank = Line(key[0], variant.label, budget.kind, budget.ratio, variant=key[1], title=variant.label)
            if len(draws) > 1:
                missing += [
                    replace(blank, pairs=pairs) for pairs in draws if present.isdisjoint({(*key, pairs), (*key, 0)})
                ]
            elif key not in {each[:4] for each in present}:
                missing.append(blank)
    return missing


def _caption(grid: Grid, rows: list[Result], lines: list[Line], columns: list[str]) -> str:
    first, sizes = rows[0], item_counts(rows)
    profile = grid.profile(first.profile)
    setup = grid.setup(profile, first.protocol)
    embeds = any(row.metric == "fidelity_image" for row in rows)
    absent = [column.title for column in grid.columns if column.title not in columns]
    run = {(line.method, line.variant) for line in lines if line.entries}
    names = {
        name for v in grid.variants() if (v.method, describe(v.settings)) in run for name in (v.method, *v.changes)
    }
    names |= {method for method, _ in run}
    left_out = [name for name in profile.leave_out if name not in names]
    placeholder = grid.protocol(first.protocol).released_choices and any(row.metric == "unparsed" for row in rows)
    pairs = [f"{n} pairs from {source}" for source, n in sorted({line.pairs for line in lines if line.entries}) if n]
    splits = [find_dataset(str(find_task(task).dataset)).splits[profile.split] for task in sizes]
    counted = [row.n for row in rows if row.metric == "gmacs"]
    steps = sorted({row.train_steps for row in rows} - {0})
    limits = profile.at_most if first.model == profile.model else {}
    tasks, settings = {row.task for row in rows}, defaultdict(list)
    for name in (name for name in profile.settings if name in names):
        settings[describe(profile.settings[name])].append(name)
    sentences = [
        f"Measured by vlmprune: {first.profile} profile, {first.protocol} protocol, {first.dtype}, on {first.model}"
        + ((paper := grid.stands_in_for(profile, first.model)) and f", a stand-in for the paper's {paper}"),
        "The items are those of the dev split: tune on them, and report the test split" * first.profile.endswith(DEV),
        f"Device: {first.device}" if first.device else "",
        f"{'Images' if embeds else 'Questions'}: " + ", ".join(f"{task} {n:,}" for task, n in sorted(sizes.items()))
        if sizes
        else "",
        *(split.note for split in splits),
        f"Resolution: {setup.resolution} px, where the model allows it" if setup.resolution else "",
        "The model is shown no true image, and TXT and NO are not ScienceQA's own categories" * placeholder,
        f"Only {' and '.join(setup.layers)} layers are pruned" if setup.layers else "",
        f"Only the {' and '.join(profile.towers)} tower is pruned" if profile.towers else "",
        "One prompt per class" if profile.one_template else "",
        "Each image is classified among only the classes present" if profile.present_classes else "",
        f"{'Budgets are met on' if grid.flops else 'Calibration:'} {', '.join(pairs)}" if pairs else "",
        f"GMACs are counted on {max(counted)} test items of each task" if counted else "",
        f"Batches hold {first.eval_batch} items" if any(row.metric == "gmacs_paper" for row in rows) else "",
        f"Trained methods take {' or '.join(map(str, steps))} steps on {profile.train}" if steps else "",
        *(f"{', '.join(own)} run{'s' * (len(own) == 1)} with {changes}" for changes, own in settings.items()),
        *(
            f"At {ratio:.0%}, {name} runs with {describe(changes)}"
            for ratio, own in profile.at_ratio.items()
            for name, changes in own.items()
            if any((line.method, line.ratio) == (name, ratio) and line.entries for line in lines)
        ),
        *(f"{name} cannot reach the ratios above {most:.0%}" for name, most in limits.items() if name in names),
        "Extra reads are the examples that a search runs only to validate or to count MACs" * (SEARCH in tasks),
        f"Not run: {', '.join(absent)}" if absent else "",
        f"Left out of this profile: {', '.join(left_out)}" if left_out else "",
        grid.note.removesuffix("."),
        INTERVALS if sizes else "",
        "Fidelity is the cosine to the dense model's embeddings, averaged over images, texts and tasks" * embeds,
        "Fidelity is the cosine to the dense model's hidden state where the answer starts" * bool(sizes and not embeds),
        *(f"{line.label} at {line.budget}: {line.notes}" for line in lines if line.notes),
    ]
    return " ".join(f"{sentence}." for sentence in sentences if sentence)
