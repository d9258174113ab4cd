"""MMBench (Liu et al. 2024): a question counts only if it is answered rightly in every rotation of its choices."""

from dataclasses import replace

import numpy as np

from vlmprune.core.definitions import TaskDefinition
from vlmprune.core.errors import UserError
from vlmprune.core.protocol import Protocol
from vlmprune.data.items import Question, Source
from vlmprune.data.questions import whole_number
from vlmprune.eval.metrics import Metric, percent
from vlmprune.eval.replies import Replying
from vlmprune.eval.scienceqa import INSTRUCTION, choice, decided, lettered, require_choices
from vlmprune.eval.subject import ABILITIES
from vlmprune.eval.task import Outputs, TaskOptions
from vlmprune.models.abilities import Assistant, Decoding

ROTATION = 1_000_000  # is added to a question's index for each rotation


class MMBench(Replying):
    needs = Assistant
    ability = ABILITIES[Assistant]

    def __init__(self, definition: TaskDefinition, source: Source, protocol: Protocol, options: TaskOptions) -> None:
        super().__init__(definition, source, protocol, options)
        require_choices(source)
        if lacking := [question for question in source.answered() if whole_number(question.key) is None]:
            raise UserError(
                f"{source.name}: '{lacking[0].text[:80]}' has no whole number in an 'index' column, which tells "
                "MMBench's rotations. For other multiple choice, use --task choices."
            )
        source, self.groups = source.sample_groups(options.limit, lambda _, question: _original(question))
        self.questions = [_without_gaps(question) for question in source.answered()]
        texts = ["\n".join(filter(None, [q.hint, q.text, lettered(q)])) for q in self.questions]
        self.ask(source, texts, Decoding(INSTRUCTION, decided=decided), [q.right for q in self.questions], self.groups)

    def parse(self, outputs: Outputs) -> list[int | None]:
        return [choice(reply, q.choices) for reply, q in zip(outputs["reply"], self.questions, strict=True)]

    def score(self, outputs: Outputs) -> dict[str, Metric]:
        chosen, groups = self.parse(outputs), np.array(self.groups)
        hits = np.array([each == question.right for each, question in zip(chosen, self.questions, strict=True)])
        return {
            "accuracy": percent(np.bincount(groups, ~hits) == 0),
            "accuracy_by_rotation": percent(hits, clusters=groups),
            "unparsed": percent(np.array([each is None for each in chosen]), clusters=groups),
        }


def _original(question: Question) -> int:
    """The index of the question that this is a rotation of. pandas may have written 7 as 7.0."""
    return int(float(question.key)) % ROTATION


def _without_gaps(question: Question) -> Question:
    """The hub's copy spells a missing hint or choice as "nan"."""
    choices = list(question.choices)
    while choices[-1] == "nan" and len(choices) > 2:
        choices.pop()
    return replace(question, choices=tuple(choices), hint="" if question.hint == "nan" else question.hint)
