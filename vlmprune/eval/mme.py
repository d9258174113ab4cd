"""MME (Fu et al. 2023): two yes-or-no questions about each image, in 14 categories."""

import re
from collections import Counter

import numpy as np

from vlmprune.core.definitions import TaskDefinition
from vlmprune.core.errors import UserError
from vlmprune.core.protocol import Protocol
from vlmprune.data.items import Item, Question, Source
from vlmprune.eval.metrics import Array, Metric, bootstrap, percent
from vlmprune.eval.pope import require_yes_or_no, truths
from vlmprune.eval.replies import Replying
from vlmprune.eval.subject import ABILITIES
from vlmprune.eval.task import Outputs, TaskOptions
from vlmprune.eval.vqa import INSTRUCTION
from vlmprune.models.abilities import Answerer, Decoding

COGNITION = ["commonsense_reasoning", "numerical_calculation", "text_translation", "code_reasoning"]
READ_CHARACTERS = 4


class MME(Replying):
    needs = Answerer
    ability = ABILITIES[Answerer]

    chief_metric = "total"

    def __init__(self, definition: TaskDefinition, source: Source, protocol: Protocol, options: TaskOptions) -> None:
        super().__init__(definition, source, protocol, options)
        require_yes_or_no(source)
        _require_pairs(source)
        source, self.pairs = source.sample_groups(options.limit, _pair)
        questions = source.answered()
        self.truths = truths(questions)
        self.categories = [question.category.replace(" ", "_") for question in questions]
        texts = [re.sub(r"\s*Please answer yes or no\.$", "", question.text) for question in questions]
        self.ask(
            source, texts, Decoding(INSTRUCTION, decided=decided), self.truths.tolist(), self.categories, self.pairs
        )

    def parse(self, outputs: Outputs) -> list[bool | None]:
        return [says_yes(reply) for reply in outputs["reply"]]

    def score(self, outputs: Outputs) -> dict[str, Metric]:
        said, pairs = self.parse(outputs), np.array(self.pairs)
        hits = np.array([each == truth for each, truth in zip(said, self.truths, strict=True)])
        names, category = np.unique(self.categories, return_inverse=True)
        counts = np.zeros((pairs.max() + 1, len(names), 3))  # by pair and category: pairs, right answers, right pairs
        right = np.bincount(pairs, hits)[pairs]
        counts[pairs, category] = np.stack([np.ones(len(hits)), right, right == 2], 1)
        cognition = np.isin(names, COGNITION)
        parts = {"perception": ~cognition, "cognition": cognition, "total": np.ones_like(cognition)}
        parts |= {f"score_{name}": names == name for name in names}
        scores = {
            name: bootstrap(_points, counts[counts[:, part].any((1, 2))][:, part], int(part[category].sum()), 200)
            for name, part in parts.items()
            if part.any()
        }
        return scores | {"unparsed": percent(np.array([each is None for each in said]))}


def says_yes(reply: str) -> bool | None:
    start = reply[:READ_CHARACTERS].lower()
    return True if "yes" in start else False if "no" in start else None


def decided(reply: str) -> bool:
    return len(reply) >= READ_CHARACTERS or reply.lower() == "yes"


def _pair(item: Item, question: Question) -> tuple[str, str]:
    return question.category, question.key or item.id


def _require_pairs(source: Source) -> None:
    asked = [(item, question) for item in source.items for question in item.questions]
    sizes = Counter(_pair(*each) for each in asked)
    for item, question in asked:
        if not question.category or sizes[_pair(item, question)] != 2:
            raise UserError(
                f"{source.name}: '{question.text[:80]}' is not one of a pair. MME needs two questions with the same "
                "'category', and the same 'question_id' or else image file. For others, use --task pope."
            )


def _points(totals: Array) -> float:
    """Each category adds its accuracy and its share of wholly right pairs, in percent."""
    pairs, answers, whole = totals.T
    return float((100 * (answers / 2 + whole) / pairs.clip(1)).sum())
