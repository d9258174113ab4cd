"""Whether a statement is true of a pair of images (Suhr et al. 2019). The images are never swapped."""

import numpy as np

from vlmprune.core.definitions import TaskDefinition
from vlmprune.core.protocol import Protocol
from vlmprune.data.examples import with_verdicts
from vlmprune.data.items import Source
from vlmprune.eval.metrics import Metric, percent
from vlmprune.eval.replies import Replying, image_numbers
from vlmprune.eval.subject import ABILITIES, Subject
from vlmprune.eval.task import Outputs, TaskOptions
from vlmprune.models.abilities import Decoding, Judge


class Nlvr(Replying):
    needs = Judge
    ability = ABILITIES[Judge]

    def __init__(self, definition: TaskDefinition, source: Source, protocol: Protocol, options: TaskOptions) -> None:
        super().__init__(definition, source, protocol, options)
        self.whole = options.limit is None or options.limit >= source.size
        source = with_verdicts(source).sample_questions(options.limit)
        self.statements = source.answered()
        self.ask(source, [each.text for each in self.statements], Decoding(), [s.answers for s in self.statements])

    def run(self, subject: Subject) -> Outputs:
        return subject.judge(self.items, self.digests, self.texts, self.title)

    def parse(self, outputs: Outputs) -> list[str]:
        return list(outputs["reply"])

    def score(self, outputs: Outputs) -> dict[str, Metric]:
        """Consistency is the share of NLVR2's sentences that are judged rightly with all their pairs."""
        hits = np.array([reply in s.answers for reply, s in zip(outputs["reply"], self.statements, strict=True)])
        scores = {"accuracy": percent(hits, clusters=image_numbers(self.digests))}
        if self.whole and all(keys := [each.key for each in self.statements]):
            scores["consistency"] = percent(np.bincount(np.unique(keys, return_inverse=True)[1], ~hits) == 0)
        return scores
