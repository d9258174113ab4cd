"""The methods that a table runs: its own rows, or those asked for, under the settings swept."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vlmprune.core.errors import UserError
from vlmprune.core.grid import Grid, Settings, Variant, describe
from vlmprune.core.plugins import without_path
from vlmprune.core.recipe import find_recipe
from vlmprune.pruning.method import Method
from vlmprune.runner.options import TableOptions

Sweep = Mapping[str, Sequence[Any]]
Methods = dict[tuple[str, str], Method]  # by name and variant


class Entry(NamedTuple):
    method: Method
    variant: str  # the text that names it
    challenges: bool


def table_methods(grid: Grid, options: TableOptions, protocol: str, ratio: float) -> list[Entry]:
    """The challengers first, if there are any."""
    profile = grid.profile(options.label)
    own, fixed = grid.variants(profile), grid.setup(profile, protocol, ratio).settings

    def expanded(variants: list[Variant], sweep: Sweep, habits: Settings) -> Methods:
        return _swept([(each, _base(each, fixed, protocol, habits)) for each in variants], sweep, protocol)

    chosen = own if options.methods is None else _chosen(own, options.methods)
    if not options.challengers:
        return [Entry(method, key[1], False) for key, method in expanded(chosen, options.settings, {}).items()]
    _chosen(own, [*options.challengers, *(options.methods or ())])
    challengers = expanded(_chosen(own, options.challengers), options.settings, _habits(expanded(own, {}, {})))
    every = challengers | expanded(chosen, {}, {}) | challengers
    return [Entry(method, key[1], key in challengers) for key, method in every.items()]


def _base(variant: Variant, fixed: Mapping[str, Settings], protocol: str, habits: Settings) -> Settings:
    """What the table sets for it. `habits` are for a method that trains."""
    name = find_recipe(variant.method)[0]
    base = variant.settings | {k: v for each in (name, *variant.changes) for k, v in fixed.get(each, {}).items()}
    return habits | base if Method.read(variant.method, protocol, base).trains else base


def _habits(methods: Methods) -> Settings:
    """What makes equal steps an equal budget, where the table's trained methods agree on it."""
    schedules = [schedule for method in methods.values() for schedule in method.schedules]
    values = {f"train.{key}": {getattr(each, key) for each in schedules} for key in ("batch", "projector")}
    return {key: own.pop() for key, own in values.items() if len(own) == 1}


def _swept(variants: list[tuple[Variant, Settings]], sweep: Sweep, protocol: str) -> Methods:
    """Each method under each combination of the swept settings that it has."""
    refusals: dict[str, list[str]] = {key: [] for key in sweep}
    methods, taken = {}, set()
    for variant, base in variants:
        keys = []
        for key, values in sweep.items():
            try:
                Method.read(variant.method, protocol, base | {key: values[0]})
                keys.append(key)
            except UserError as error:
                refusals[key].append(str(error))
        taken.update(keys)
        for values in itertools.product(*(sweep[key] for key in keys)):
            swept = dict(zip(keys, values, strict=True))
            method = Method.read(variant.method, protocol, base | swept)
            methods[method.name, describe(variant.settings | {k: without_path(v) for k, v in swept.items()})] = method
    for key in sweep.keys() - taken:
        raise UserError("\n".join([f"--set {key} fits none of the methods.", *dict.fromkeys(refusals[key])]))
    return methods


def _chosen(own: list[Variant], methods: Sequence[str | Path]) -> list[Variant]:
    """A method that is asked for brings the table's variants of it."""
    chosen, names = [], set()
    for method in dict.fromkeys(map(str, methods)):
        name, recipe = find_recipe(method)
        if name in names:
            raise UserError(f"Two methods are named '{name}'. Rename one.")
        names.add(name)
        if recipe.steps:
            chosen += [variant for variant in own if variant.method == name] or [Variant.plain(method)]
    return chosen
