"""Multiple choice, with ScienceQA's categories where the questions have them."""

import io
import re
from collections.abc import Sequence
from string import ascii_uppercase as LETTERS

import numpy as np
from PIL import Image

from vlmprune.core.definitions import TaskDefinition
from vlmprune.core.digest import digest
from vlmprune.core.errors import UserError
from vlmprune.core.protocol import Protocol
from vlmprune.data.items import Item, Question, Source
from vlmprune.eval.metrics import Metric, percent
from vlmprune.eval.replies import Replying
from vlmprune.eval.subject import ABILITIES
from vlmprune.eval.task import Outputs, TaskOptions
from vlmprune.models.abilities import Assistant, Decoding

INSTRUCTION = "\nAnswer with the option's letter from the given choices directly."
SUBJECTS = {"NAT": "natural science", "SOC": "social science", "LAN": "language science"}
# What PORTA's release shows in place of every image: white, normalised, and then cast to 8 bits, where it wraps round.
PLACEHOLDER = ("RGB", (336, 336), (236, 17, 35))
RELEASED_WORDS = 128

_LEAD = r"[\s*]*(?:(?:the )?(?:correct |best )?(?:answer|option|choice)(?: is\b:?|[\s*]*:| ))?[\s*]*"
_LETTER = re.compile(rf"{_LEAD}(?:option )?[(\[]?([a-z])(?:(?P<closed>[.):\]*]| *\n)| *\Z)", re.I | re.A)


class ScienceQA(Replying):
    needs = Assistant
    ability = ABILITIES[Assistant]

    def __init__(self, definition: TaskDefinition, source: Source, protocol: Protocol, options: TaskOptions) -> None:
        super().__init__(definition, source, protocol, options)
        require_choices(source)
        source = source.sample_questions(options.limit)
        self.questions, self.released = source.answered(), protocol.released_choices
        self.categories = [
            categories(question, item.has_image, self.released) for item in source.items for question in item.questions
        ]
        if self.released:
            write, decoding = released_prompt, Decoding(max_tokens=6, decided=released_decided)
        else:
            write, decoding = prompt, Decoding(INSTRUCTION, decided=decided)
        rights = [question.right for question in self.questions]
        self.ask(source, [write(question) for question in self.questions], decoding, rights, self.categories)

    def _shown(self, source: Source) -> tuple[list[Item], list[str]]:
        if self.released:
            return [_placeholder()] * source.size, [digest(PLACEHOLDER)] * source.size
        return super()._shown(source)

    def parse(self, outputs: Outputs) -> list[int | None]:
        read = released_choice if self.released else choice
        return [read(reply, question.choices) for reply, question in zip(outputs["reply"], self.questions, strict=True)]

    def score(self, outputs: Outputs) -> dict[str, Metric]:
        chosen = self.parse(outputs)
        hits = np.array([each == question.right for each, question in zip(chosen, self.questions, strict=True)])
        metrics = {"accuracy": percent(hits)}
        for name in self.categories[0]:
            if (members := np.array([each[name] for each in self.categories])).any():
                metrics[f"accuracy_{name}"] = percent(hits[members])
        return metrics | {"unparsed": percent(np.array([each is None for each in chosen]))}


def require_choices(source: Source) -> None:
    if lacking := [question for question in source.answered() if not question.choices]:
        raise UserError(
            f"{source.name}: {len(lacking)} questions have no choices, such as '{lacking[0].text[:80]}'. "
            "Add a 'choices' column, or columns A, B, ...; for open questions, use --task vqa."
        )


def categories(question: Question, has_image: bool, released: bool) -> dict[str, bool]:
    """Officially, TXT overlaps IMG. In PORTA's release it does not, and a lecture counts as text."""
    has_text = not has_image and (bool(question.hint) or question.has_lecture) if released else bool(question.hint)
    return {name: question.subject == subject for name, subject in SUBJECTS.items()} | {
        "TXT": has_text,
        "IMG": has_image,
        "NO": not (has_text or has_image),
        "G1-6": question.grade in range(1, 7),
        "G7-12": question.grade in range(7, 13),
    }


def prompt(question: Question) -> str:
    context = f"Context: {question.hint}\n" if question.hint else ""
    return f"{context}{question.text}\n{lettered(question)}"


def choice(reply: str, choices: Sequence[str]) -> int | None:
    """A letter that stands alone at the start, perhaps after "Answer:" or the like; or else one choice's whole text."""
    if found := _LETTER.match(reply):
        index = LETTERS.index(found[1].upper())
        return index if index < len(choices) else None
    said = {_bare(reply), _bare(re.sub(f"^{_LEAD}", "", reply, flags=re.I))}
    for fold in (str, str.lower):  # choices may differ in letter case alone
        if len(equal := [at for at, text in enumerate(choices) if fold(_bare(text)) in set(map(fold, said))]) == 1:
            return equal[0]
    return None


def decided(reply: str) -> bool:
    """An "A" may yet become "Answer", so a letter counts once something closes it."""
    return bool((found := _LETTER.match(reply)) and found["closed"])


def released_prompt(question: Question) -> str:
    text = re.sub(r"""[,.'!?"()*#:;~]""", "", f"{question.text}\nOptions:\n{lettered(question)}".lower())
    return " ".join(re.sub("[-/]", " ", text).rstrip(" ").split(" ")[:RELEASED_WORDS])


def released_choice(reply: str, choices: Sequence[str]) -> int | None:
    """The first character, so that "Answer: B" is A; or else the first choice that holds the reply or is held by it."""
    reply = reply.strip().lower()
    if not reply:
        return None
    if reply[0] in "abcde"[: len(choices)]:
        return "abcde".index(reply[0])
    return next((at for at, text in enumerate(map(str.lower, choices)) if text in reply or reply in text), None)


def released_decided(reply: str) -> bool:
    """Only A and B are options of every question."""
    return reply.lstrip().lower().startswith(("a", "b"))


def lettered(question: Question) -> str:
    return "\n".join(f"{letter}. {text}" for letter, text in zip(LETTERS, question.choices, strict=False))


def _bare(text: str) -> str:
    return text.strip().strip("*").removesuffix(".")


def _placeholder() -> Item:
    encoded = io.BytesIO()
    Image.new(*PLACEHOLDER).save(encoded, "PNG")
    return Item("placeholder", encoded.getvalue)
