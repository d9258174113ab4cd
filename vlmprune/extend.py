"""All that a method, model or task from outside needs. docs/extending.md shows how each is used."""

from vlmprune.core.budget import Budget
from vlmprune.core.recipe import Recipe
from vlmprune.eval.metrics import Metric, percent
from vlmprune.eval.subject import Subject
from vlmprune.eval.task import Outputs, Task
from vlmprune.models.base import Adapter, Layer
from vlmprune.models.chat import Chat
from vlmprune.models.dual import DualEncoder
from vlmprune.models.prompt import Prompt
from vlmprune.models.tokens import Tile, TokenPolicy
from vlmprune.pruning.context import Context
from vlmprune.pruning.masks import removed
from vlmprune.pruning.parts import Score, allocation, needs, score, solver
from vlmprune.pruning.statistics import Statistics
from vlmprune.pruning.training.course import Course
from vlmprune.pruning.training.loop import train
from vlmprune.pruning.training.step import Pruning, Trained

__all__ = [
    "Adapter",
    "Budget",
    "Chat",
    "Context",
    "Course",
    "DualEncoder",
    "Layer",
    "Metric",
    "Outputs",
    "Prompt",
    "Pruning",
    "Recipe",
    "Score",
    "Statistics",
    "Subject",
    "Task",
    "Tile",
    "TokenPolicy",
    "Trained",
    "allocation",
    "needs",
    "percent",
    "removed",
    "score",
    "solver",
    "train",
]
