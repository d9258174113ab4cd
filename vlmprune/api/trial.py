"""Running a model on items that no method has seen, by whatever task they allow."""

from collections.abc import Iterator
from dataclasses import dataclass

from vlmprune.core.definitions import find_task
from vlmprune.core.errors import UserError
from vlmprune.core.protocol import STANDARD
from vlmprune.core.registry import resolve
from vlmprune.data.items import Source
from vlmprune.eval.subject import Subject
from vlmprune.eval.task import Outputs, Task, TaskOptions
from vlmprune.models.base import Adapter
from vlmprune.models.loading import Runtime


@dataclass(frozen=True)
class Trial:
    name: str  # of the task
    task: Task
    runtime: Runtime

    @classmethod
    def on(cls, source: Source, shapes: Adapter, runtime: Runtime, options: TaskOptions, task: str | None) -> "Trial":
        """By the given task, or else by the first that both the items and the model allow."""
        if (name := task or fitting_task(source, shapes)) is None:
            raise UserError(
                f"{shapes.checkpoint.name} cannot be scored on {source.name}. Give named classes, captions or "
                "questions that suit it, or name the --task."
            )
        return cls(name, Task.build(find_task(name), source, STANDARD, options), runtime)

    def run(self, model: Adapter) -> Outputs:
        return self.task.run(Subject.as_it_is(model, self.runtime))


def fitting_task(source: Source, shapes: Adapter) -> str | None:
    able = (name for name in _tasks(source) if isinstance(shapes, resolve("task kind", find_task(name).kind).needs))
    return next(able, None)


def _tasks(source: Source) -> Iterator[str]:
    if questions := [question for item in source.items for question in item.questions]:
        yield "nlvr" if source.items[0].read_right else "choices" if questions[0].choices else "vqa"
    if source.captioned:
        yield from ("retrieval", "captions")
    if source.labelled and source.classes_are_named:
        yield "zeroshot"
