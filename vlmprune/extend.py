"""All that a method, model or task from outside needs. docs/extending.md shows how each is used."""

from vlmprune.core.budget import Budget
from vlmprune.core.cache import Arrays
from vlmprune.core.digest import digest, seed_of
from vlmprune.core.errors import UserError
from vlmprune.core.progress import track
from vlmprune.core.recipe import Recipe
from vlmprune.eval.metrics import Metric, percent
from vlmprune.eval.subject import Subject
from vlmprune.eval.task import Outputs, Task
from vlmprune.models.base import Adapter, Batch, Block, Feed, Layer, Tower
from vlmprune.models.chat import Chat
from vlmprune.models.dual import DualEncoder
from vlmprune.models.encoders import Encoders
from vlmprune.models.kernels import linear
from vlmprune.models.prompt import Prompt
from vlmprune.models.structure import Masks, Units
from vlmprune.models.tokens import Tile, TokenPolicy
from vlmprune.pruning.context import Context
from vlmprune.pruning.cost import Meter
from vlmprune.pruning.masks import largest, removed
from vlmprune.pruning.oneshot import check_zeroing
from vlmprune.pruning.parts import Need, Score, allocation, needs, score, solver
from vlmprune.pruning.refit import conjugate_gradient
from vlmprune.pruning.statistics import Spectrum, Statistics, add_upper_gram, mirrored
from vlmprune.pruning.step import Custom
from vlmprune.pruning.stored import packed, restore
from vlmprune.pruning.tokens import check_untouched
from vlmprune.pruning.training.course import Course
from vlmprune.pruning.training.loop import train
from vlmprune.pruning.training.step import Pruning, Trained
from vlmprune.pruning.walk import Enough, Feeds, Stream, replaying, start_streams

__all__ = [
    "Adapter",
    "Arrays",
    "Batch",
    "Block",
    "Budget",
    "Chat",
    "Context",
    "Course",
    "Custom",
    "DualEncoder",
    "Encoders",
    "Enough",
    "Feed",
    "Feeds",
    "Layer",
    "Masks",
    "Meter",
    "Metric",
    "Need",
    "Outputs",
    "Prompt",
    "Pruning",
    "Recipe",
    "Score",
    "Spectrum",
    "Statistics",
    "Stream",
    "Subject",
    "Task",
    "Tile",
    "TokenPolicy",
    "Tower",
    "Trained",
    "Units",
    "UserError",
    "add_upper_gram",
    "allocation",
    "check_untouched",
    "check_zeroing",
    "conjugate_gradient",
    "digest",
    "largest",
    "linear",
    "mirrored",
    "needs",
    "packed",
    "percent",
    "removed",
    "replaying",
    "restore",
    "score",
    "seed_of",
    "solver",
    "start_streams",
    "track",
    "train",
]
