"""The public functions under the commands."""

from vlmprune.api.evaluating import Evaluation, evaluate, load
from vlmprune.api.exporting import export
from vlmprune.api.pruning import prune

__all__ = ["Evaluation", "evaluate", "export", "load", "prune"]
