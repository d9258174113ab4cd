"""POPE (Li et al. 2023): is this object in the image? Replies are read as LLaVA's scorer reads them."""

import re
from collections.abc import Sequence

import numpy as np

from vlmprune.core.definitions import TaskDefinition
from vlmprune.core.errors import UserError
from vlmprune.core.protocol import Protocol
from vlmprune.data.items import Question, Source, plain_name
from vlmprune.eval.metrics import Array, Metric, bootstrap, percent
from vlmprune.eval.replies import Replying, commonest, image_numbers
from vlmprune.eval.subject import ABILITIES
from vlmprune.eval.task import Outputs, TaskOptions
from vlmprune.eval.vqa import INSTRUCTION
from vlmprune.models.abilities import Answerer, Decoding

NEGATIONS = {"No", "no", "not"}


class Pope(Replying):
    needs = Answerer
    ability = ABILITIES[Answerer]

    def __init__(self, definition: TaskDefinition, source: Source, protocol: Protocol, options: TaskOptions) -> None:
        super().__init__(definition, source, protocol, options)
        require_yes_or_no(source)
        source = source.sample_questions(options.limit)
        questions = source.answered()
        self.truths = truths(questions)
        texts = [question.text for question in questions]
        self.categories = [re.sub(r"\W+", "_", question.category) for question in questions]
        if 0 < self.categories.count("") < len(questions):
            lacking = texts[self.categories.index("")][:80]
            raise UserError(f"{source.name}: '{lacking}' has no category, as the others do. Give all one, or none.")
        self.ask(source, texts, Decoding(INSTRUCTION, decided=decided), self.truths.tolist(), self.categories)

    def parse(self, outputs: Outputs) -> list[bool]:
        return [says_yes(reply) for reply in outputs["reply"]]

    def score(self, outputs: Outputs) -> dict[str, Metric]:
        said, images = np.array(self.parse(outputs)), image_numbers(self.digests)
        return f1_scores(said, self.truths, self.categories, images) | {
            "accuracy": percent(said == self.truths, clusters=images),
            "yes": percent(said, clusters=images),
            "unparsed": percent(np.array([not _is_plain(reply) for reply in outputs["reply"]]), clusters=images),
        }

    def unparsed_examples(self, outputs: Outputs) -> list[str]:
        return commonest(reply for reply in outputs["reply"] if not _is_plain(reply))


def require_yes_or_no(source: Source) -> None:
    for question in source.answered():
        if {*map(plain_name, question.answers)} not in ({"yes"}, {"no"}):
            raise UserError(
                f"{source.name}: '{question.text[:80]}' has the answer '{question.answers[0][:40]}'. "
                "Give yes or no as every answer; for open questions, use --task vqa."
            )


def truths(questions: Sequence[Question]) -> Array:
    """Whether each one's answer is yes."""
    return np.array([plain_name(question.answers[0]) == "yes" for question in questions])


def says_yes(reply: str) -> bool:
    """Anything whose first sentence holds no negation."""
    return NEGATIONS.isdisjoint(reply.partition(".")[0].replace(",", "").split(" "))


def decided(reply: str) -> bool:
    """A "No" may yet become "Nothing", so only whole words count."""
    return "." in reply or not says_yes(reply.rpartition(" ")[0])


def f1_scores(said: Array, truths: Array, categories: Sequence[str], images: Array) -> dict[str, Metric]:
    """F1 for yes in each category, and their mean."""
    names, category = np.unique(categories, return_inverse=True)
    sums = np.zeros((images.max() + 1, len(names), 2))  # by image and category: 2 TP, and 2 TP + FP + FN
    np.add.at(sums, (images, category), np.stack([2 * (said & truths), said.astype(int) + truths], 1))

    def f1(totals: Array) -> Array:
        return 100 * (totals[..., 0] / totals[..., 1].clip(1)).mean(-1)

    apart = {f"f1_{n}": bootstrap(f1, sums[:, [i]], int((category == i).sum())) for i, n in enumerate(names) if n}
    return {"f1": bootstrap(f1, sums, len(said))} | apart


def _is_plain(reply: str) -> bool:
    """Other replies are taken for yes, as the benchmark's scorer does, but are counted."""
    return not says_yes(reply) or bool(re.match(r"\W*yes\b", reply, re.I))
