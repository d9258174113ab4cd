"""Captioning, scored against every reference of every image at once."""

from vlmprune.core.definitions import TaskDefinition
from vlmprune.core.digest import digest
from vlmprune.core.protocol import Protocol
from vlmprune.data.images import check_images
from vlmprune.data.items import Source
from vlmprune.eval.metrics import Metric
from vlmprune.eval.ngrams import Words, bleu, cider, tokenise
from vlmprune.eval.replies import Replying
from vlmprune.eval.spice import spice
from vlmprune.eval.subject import ABILITIES, Subject
from vlmprune.eval.task import Outputs, TaskOptions
from vlmprune.models.abilities import CAPTION_REQUEST, Captioner


class Captions(Replying):
    needs = Captioner
    ability = ABILITIES[Captioner]

    def __init__(self, definition: TaskDefinition, source: Source, protocol: Protocol, options: TaskOptions) -> None:
        super().__init__(definition, source, protocol, options)
        self.source = source.without_questions().with_captions_joined().sample(options.limit)
        self.images = check_images(self.source)
        self.items, self.digests = self.source.items, self.images
        self.texts = [CAPTION_REQUEST] * len(self.images)
        self.fingerprint = digest(self.images, self.source.captions(), CAPTION_REQUEST)

    def run(self, subject: Subject) -> Outputs:
        return subject.caption(self.items, self.digests, self.title)

    def parse(self, outputs: Outputs) -> list[Words]:
        return [tokenise(reply) for reply in outputs["reply"]]

    def headline(self, outputs: Outputs) -> float:
        return cider(self.parse(outputs), self._references()).value

    def _references(self) -> list[list[Words]]:
        return [[tokenise(text) for text in texts] for texts in self.source.captions()]

    def score(self, outputs: Outputs) -> dict[str, Metric]:
        written, references = self.parse(outputs), self._references()
        scores = {"cider": cider, "bleu4": bleu, "spice": spice}
        return {name: metric for name, score in scores.items() if (metric := score(written, references))}
