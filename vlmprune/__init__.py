"""Prune vision-language models, score them one way, and rebuild the papers' tables."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vlmprune.core import __version__
from vlmprune.core.errors import UserError

if TYPE_CHECKING:
    from vlmprune.api import evaluate, export, load, prune
    from vlmprune.gate.check import check
    from vlmprune.models.sparse import use_sparse_kernels
    from vlmprune.report.build import write_report
    from vlmprune.runner.compare import compare
    from vlmprune.runner.conformance import check_method
    from vlmprune.runner.fetch import fetch
    from vlmprune.runner.figures import run_figures
    from vlmprune.runner.table import run_table

__all__ = [
    "UserError",
    "__version__",
    "check",
    "check_method",
    "compare",
    "evaluate",
    "export",
    "fetch",
    "load",
    "prune",
    "run_figures",
    "run_table",
    "use_sparse_kernels",
    "write_report",
]

_HOMES = dict.fromkeys(["evaluate", "export", "load", "prune"], "api") | {
    "check": "gate.check",
    "check_method": "runner.conformance",
    "compare": "runner.compare",
    "fetch": "runner.fetch",
    "run_figures": "runner.figures",
    "run_table": "runner.table",
    "use_sparse_kernels": "models.sparse",
    "write_report": "report.build",
}


def __getattr__(name: str) -> Any:
    """Import torch only when a function that needs it is asked for."""
    if name not in _HOMES:
        raise AttributeError(f"module 'vlmprune' has no attribute {name!r}")
    return getattr(import_module(f"vlmprune.{_HOMES[name]}"), name)
