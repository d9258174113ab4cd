"""Code from outside the package: a file that the user names, or an entry point of an installed distribution."""

import ast
import re
import sys
from contextlib import suppress
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from typing import Any

from vlmprune.core.digest import digest, digest_files
from vlmprune.core.errors import UserError, unknown
from vlmprune.core.files import PACKAGE

REFERENCE = re.compile(r"(?P<file>.+\.py)(:(?P<name>\w*))?", re.IGNORECASE)
_PREFIX = "_vlmprune_"  # of the modules made from users' files
_SOURCES: dict[str, str] = {}  # by module: a digest of a user's files as they were when they ran


@cache
def installed(group: str) -> dict[str, EntryPoint]:
    """What other distributions register under `vlmprune.methods`, `vlmprune.models` or `vlmprune.tasks`."""
    return {point.name: point for point in entry_points(group=f"vlmprune.{group}")}


def without_path(value: object) -> object:
    return Path(value).name if isinstance(value, str) and REFERENCE.fullmatch(value) else value


def load_reference(text: str, folder: Path) -> Any:
    """The object `file.py:Name`, relative to the folder."""
    match = REFERENCE.fullmatch(text)
    assert match is not None
    module = load_file(folder / Path(match["file"]).expanduser())
    if not match["name"] or not hasattr(module, match["name"]):
        own = [name for name, value in vars(module).items() if hasattr(value, "steps") or _made_in(value, module)]
        if match["name"]:
            raise unknown(f"name in {match['file']}", match["name"], own)
        raise UserError(f"Name the method in that file too, as in {match['file']}:{own[-1] if own else 'Mine'}.")
    return getattr(module, match["name"])


def load_file(path: Path) -> ModuleType:
    """Run a file, and again only after an edit. As a script can, it may import the files beside it."""
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    path = path.resolve()
    files = sorted(_with_imports(path, path.parent, set()))
    source = digest_files(files)
    name = _PREFIX + digest(str(path), source)[:16]
    if name not in _SOURCES:
        beside = set(map(str, files))
        for stale in [key for key, module in sys.modules.items() if _file_of(module) in beside and key != "__main__"]:
            del sys.modules[stale]
        for file in beside:  # Python would trust its bytecode after an edit of the same size in the same second
            with suppress(OSError):
                Path(cache_from_source(file)).unlink()
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
        _SOURCES.update({key: source for key, each in sys.modules.items() if _file_of(each) in beside})
    return sys.modules[name]


def is_foreign(thing: Any) -> bool:
    return thing.__module__.partition(".")[0] != PACKAGE.name


def foreign_source(thing: Any) -> str:
    """A digest of a function or class from outside, or "" for one of ours.

    Lambdas and closures share a `__name__`, so it covers the names that are bound to it, beside the code.
    """
    if not is_foreign(thing):
        return ""
    source, home = _code_behind(thing), thing.__module__
    modules = [sys.modules[name] for name in _SOURCES if name in sys.modules]
    names = {name for module in modules for name, value in vars(module).items() if value is thing}
    return digest(source, "" if home.startswith(_PREFIX) else home, sorted(names))


def _code_behind(thing: Any) -> str:
    if thing.__module__ not in _SOURCES:
        top = sys.modules[thing.__module__.partition(".")[0]]
        if folders := getattr(top, "__path__", None):
            files = {path for folder in folders for path in Path(folder).rglob("*.py")}
        elif file := _file_of(top):
            among_libraries = any(Path(file).parent.glob("*.dist-info"))
            files = {Path(file)} if among_libraries else _with_imports(Path(file), Path(file).parent, set())
        else:
            raise UserError(f"{thing.__name__} is not in a file, so its results could not be told from an edit's.")
        _SOURCES[thing.__module__] = digest_files(sorted(files))
    return _SOURCES[thing.__module__]


def _with_imports(path: Path, folder: Path, found: set[Path]) -> set[Path]:
    """The file, and those of the folder's own that it imports, however indirectly."""
    found.add(path)
    try:
        nodes = list(ast.walk(ast.parse(path.read_bytes(), path)))
    except (SyntaxError, ValueError) as error:
        raise UserError(f"{path} is not valid Python: {error}.") from error
    for node in (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)):
        level, origin = getattr(node, "level", 0), getattr(node, "module", None) or ""
        for alias in node.names:
            place = path.parents[min(level, len(path.parents)) - 1] if level else folder
            for part in filter(None, f"{origin}.{alias.name}".split(".")):
                place /= part
                for file in {place.with_suffix(".py"), place / "__init__.py"} - found:
                    if file.is_file() and not file.is_relative_to(folder / PACKAGE.name):
                        _with_imports(file, folder, found)
    return found


def _file_of(module: object) -> str | None:
    return vars(module).get("__file__") if isinstance(module, ModuleType) else None  # getattr would wake a lazy one


def _made_in(value: object, module: ModuleType) -> bool:
    return getattr(value, "__module__", None) == module.__name__
