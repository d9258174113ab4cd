"""Open questions with short answers, scored by VQA accuracy (Antol et al. 2015)."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from vlmprune.core.definitions import TaskDefinition
from vlmprune.core.errors import UserError
from vlmprune.core.protocol import Protocol
from vlmprune.data.items import Question, Source
from vlmprune.eval.metrics import Metric, percent
from vlmprune.eval.replies import Replying, image_numbers
from vlmprune.eval.subject import ABILITIES
from vlmprune.eval.task import Outputs, TaskOptions
from vlmprune.models.abilities import Answerer, Decoding

INSTRUCTION = "\nAnswer the question using a single word or phrase."
ANNOTATORS = 10
PUNCTUATION = r';/[]"{}()=+\_-><@`,?!'

_NUMBERS = "zero one two three four five six seven eight nine ten"
_CONTRACTIONS = """
    ain't aren't can't couldn't didn't doesn't don't hadn't hasn't haven't isn't mightn't mustn't needn't oughtn't
    shan't shouldn't wasn't weren't won't wouldn't
    could've might've must've not've should've they've we've what've where've who've would've you've
    he'd how'd it'd somebody'd someone'd something'd there'd they'd where'd who'd you'd
    how'll it'll somebody'll someone'll something'll they'll what'll who'll why'll you'll y'all'll
    he's how's somebody's someone's that's there's what's when's where's who's why's
    there're they're what're why're you're
    couldn't've hadn't've mightn't've shouldn't've wouldn't've
    he'd've it'd've she'd've somebody'd've someone'd've something'd've there'd've they'd've we'd've who'd've you'd've
    ma'am o'clock 'ow's'at 'twas y'all y'all'd've
"""  # those that the official scorer restores when one apostrophe is missing
_SPELLINGS = (
    {"none": "0", "a": "", "an": "", "the": ""}
    | {word: str(number) for number, word in enumerate(_NUMBERS.split())}
    | {word[:at] + word[at + 1 :]: word for word in _CONTRACTIONS.split() for at, c in enumerate(word) if c == "'"}
)


class VQA(Replying):
    needs = Answerer
    ability = ABILITIES[Answerer]
    takes = ("answers",)

    def __init__(self, definition: TaskDefinition, source: Source, protocol: Protocol, options: TaskOptions) -> None:
        super().__init__(definition, source, protocol, options)
        self.check_questions(source)
        candidates = source.answers if options.answers is None else options.answers
        if candidates is not None and not candidates:
            raise UserError("The answer list is empty. Give one answer a line.")
        source = source.sample_questions(options.limit)
        self.questions = [question for questions in source.questions() for question in questions]
        decoding = Decoding(INSTRUCTION, candidates=candidates and list(dict.fromkeys(candidates)))
        expected = [(question.answers, question.answer_type) for question in self.questions]
        self.ask(
            source, [self.prompt(question) for question in self.questions], decoding, expected, decoding.candidates
        )

    def check_questions(self, source: Source) -> None:
        if any(item.read_right for item in source.items):
            raise UserError(f"{source.name} has pairs of images, and this task would show only one. Use --task nlvr.")
        if not any(question.answers for questions in source.questions() for question in questions):
            raise UserError(
                f"{source.name} has no answers. Add an 'answer' column to its table or metadata.csv. For VQAv2's "
                "test-dev, whose answers only its server has, add --submit FILE."
            )
        source.answered()

    def prompt(self, question: Question) -> str:
        return question.text

    def plain(self, answer: str) -> str:
        """The form in which replies and answers are compared."""
        return normalise(answer)

    def parse(self, outputs: Outputs) -> list[str]:
        return [self.plain(reply) for reply in outputs["reply"]]

    def score(self, outputs: Outputs) -> dict[str, Metric]:
        asked = zip(outputs["reply"], self.questions, strict=True)
        credits = np.array([credit(reply, question.answers, self.plain) for reply, question in asked])
        images = image_numbers(self.digests)
        types = np.array([re.sub(r"\W+", "_", question.answer_type) for question in self.questions])
        return {"accuracy": percent(credits, clusters=images)} | {
            f"accuracy_{name}": percent(credits[types == name], clusters=images[types == name])
            for name in np.unique(types)
            if name
        }


class TextVQA(VQA):
    """Singh et al. 2019. As in LLaVA's evaluation, the prompt lists the words that OCR found."""

    def prompt(self, question: Question) -> str:
        return question.text + f"\nReference OCR token: {', '.join(question.ocr)}" * bool(question.ocr)

    def plain(self, answer: str) -> str:
        return normalise(re.sub("[,?]", "", answer.lower()).replace("'s", " 's"))


class GQA(VQA):
    """Hudson and Manning 2019. A reply must be the one answer."""

    def plain(self, answer: str) -> str:
        return answer.strip().rstrip(".").lower()


def credit(reply: str, answers: Sequence[str], plain: Callable[[str], str]) -> float:
    """A third for each annotator who agrees, at most 1, averaged over leaving each one out.

    Fewer than ten answers are not votes but alternatives, and any of them is right.
    """
    agree = [plain(answer) == plain(reply) for answer in answers]
    if len(answers) < ANNOTATORS:
        return float(any(agree))
    return sum(min(1, (sum(agree) - left_out) / 3) for left_out in agree) / len(agree)


@lru_cache(maxsize=100_000)
def normalise(answer: str) -> str:
    """The official scorer's form of an answer."""
    answer = re.sub(r"[\n\t]", " ", answer).strip()
    has_thousands = re.search(r"\d,\d", answer)
    marks = {m: "" if has_thousands or f"{m} " in answer or f" {m}" in answer else " " for m in PUNCTUATION}
    words = re.sub(r"\.(?!\d)", "", answer.translate(str.maketrans(marks))).lower().split()
    return " ".join(filter(None, (_SPELLINGS.get(word, word) for word in words)))
