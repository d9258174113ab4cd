"""The methods that a table runs: its own rows, or those asked for, under the settings swept."""

import itertools

from vlmprune.core.errors import UserError
from vlmprune.core.grid import Grid, Variant, describe
from vlmprune.core.recipe import find_recipe
from vlmprune.pruning.method import Method
from vlmprune.runner.options import TableOptions


def table_methods(grid: Grid, options: TableOptions, protocol: str, ratio: float) -> list[tuple[Method, str]]:
    """Each method under each combination of the swept settings that it has, with the text that names the variant."""
    fixed = grid.setup(grid.profile(options.profile), protocol, ratio).settings
    sweep = options.settings
    refusals: dict[str, list[str]] = {key: [] for key in sweep}
    methods, taken = {}, set()
    for variant in _chosen(grid, options):
        name = find_recipe(variant.method)[0]
        base = variant.settings | {k: v for each in (name, *variant.changes) for k, v in fixed.get(each, {}).items()}
        Method.read(variant.method, protocol, base)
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
            methods[name, describe(variant.settings | swept)] = Method.read(variant.method, protocol, base | swept)
    for key in sweep.keys() - taken:
        raise UserError("\n".join([f"--set {key} fits none of the methods.", *dict.fromkeys(refusals[key])]))
    return [(method, variant) for (_, variant), method in methods.items()]


def _chosen(grid: Grid, options: TableOptions) -> list[Variant]:
    """A method that is asked for brings the table's variants of it."""
    own = grid.variants(grid.profile(options.profile))
    if options.methods is None:
        return own
    chosen, names = [], set()
    for method in dict.fromkeys(map(str, options.methods)):
        name, recipe = find_recipe(method)
        if name in names:
            raise UserError(f"Two methods are named '{name}'. Rename a recipe file.")
        names.add(name)
        if recipe.steps:
            chosen += [variant for variant in own if variant.method == name] or [Variant.plain(method)]
    return chosen
