"""Zero-shot classification: the class whose prompts lie nearest to the image."""

import numpy as np

from vlmprune.core.definitions import TaskDefinition
from vlmprune.core.digest import digest
from vlmprune.core.errors import UserError
from vlmprune.core.protocol import Protocol
from vlmprune.core.text import PLACEHOLDER, prompt
from vlmprune.data.images import check_images
from vlmprune.data.items import Source
from vlmprune.eval.metrics import Metric, found_within, percent
from vlmprune.eval.subject import Subject
from vlmprune.eval.task import Outputs, Task, TaskOptions


class ZeroShot(Task):
    chief_metric = "top1"
    takes = ("classnames", "templates")

    def __init__(self, definition: TaskDefinition, source: Source, protocol: Protocol, options: TaskOptions) -> None:
        super().__init__(definition, source, protocol, options)
        source.labels()
        if options.classnames is not None:
            source = source.with_classes(options.classnames, "--classnames")
        elif not source.classes_are_named:
            raise UserError(f"The classes of {source.name} have no names. Give --classnames FILE, one name per line.")
        source = source.without_questions().sample(options.limit)
        self.source = source.with_present_classes() if options.present_classes else source
        self.classes = self.source.classes or []
        self.labels = np.array(self.source.labels())
        templates = _templates(definition, protocol, options)
        self.texts = [prompt(template, name) for name in self.classes for template in templates]
        self.images = check_images(self.source)
        self.fingerprint = digest(self.images, self.labels.tolist(), self.texts)

    def run(self, subject: Subject) -> Outputs:
        images = subject.embed_images(self.source.items, self.images, self.protocol.classification_view, self.title)
        prompts = subject.embed_texts(self.texts, self.title)
        classes = prompts.reshape(len(self.classes), -1, prompts.shape[1]).mean(1)
        return {"image": images, "text": classes / np.linalg.norm(classes, axis=1, keepdims=True).clip(1e-12)}

    def score(self, outputs: Outputs) -> dict[str, Metric]:
        top1, top5 = found_within(outputs["image"], outputs["text"], self.labels, np.arange(len(self.classes)), (1, 5))
        metrics = {"top1": percent(top1), "mean_per_class": percent(top1, 1 / np.bincount(self.labels)[self.labels])}
        return metrics | ({"top5": percent(top5)} if len(self.classes) > 5 else {})


def _templates(definition: TaskDefinition, protocol: Protocol, options: TaskOptions) -> list[str]:
    if options.templates is not None:
        for template in options.templates or [""]:
            if not PLACEHOLDER.search(template):
                raise UserError(f"The template '{template}' has no place for the class. Write: a photo of a {{}}.")
        return options.templates
    if protocol.template:
        return [protocol.template]
    if options.one_template or definition.templates is None:
        return [definition.template]
    if definition.templates == "open_clip":
        from open_clip import OPENAI_IMAGENET_TEMPLATES

        return [template("{}") for template in OPENAI_IMAGENET_TEMPLATES]
    return definition.templates
