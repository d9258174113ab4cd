"""The examples of each step. They follow from the seed and the step alone, so a run resumes exactly."""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import mode

import torch

from vlmprune.core.digest import seed_of
from vlmprune.data.examples import augment
from vlmprune.data.images import decode
from vlmprune.data.items import Item
from vlmprune.models.abilities import CAPTION_REQUEST
from vlmprune.models.learner import Example, Learner

SIDES = re.compile(r"\b(left|right)(?=\b|most\b|hand\b)", re.IGNORECASE)


@dataclass(frozen=True)
class Training:
    """What a trained method may use."""

    name: str
    items: Sequence[Item]  # one for each example
    validation: str  # the name of what `validate` scores
    validate: Callable[[Learner], float]  # the higher, the better
    fingerprint: str  # of both sets
    steps: int | None = None  # None: the recipe's epochs
    instruction: str = ""  # a chat model reads it after each question
    validated: int = 0  # how many items `validate` scores

    def example(self, model: Learner, position: int, seed: int, augmented: bool) -> Example:
        """The one at this position among all that a run reads."""
        epoch, place = divmod(position, len(self.items))
        plain = as_example(self.items[_order(len(self.items), seed, epoch)[place]], model, self.instruction)
        dice, images, text = random.Random(f"{seed}:{position}"), plain.images, plain.text
        if len(images) == 2 and dice.random() < 0.5:
            images, text = images[::-1], SIDES.sub(_other_side, text)
        if augmented:
            images = [augment(image, model.image_size, dice) for image in images]
        return Example(images, text, plain.answers, plain.later)


def as_example(item: Item, model: Learner, instruction: str = "") -> Example:
    images, chats = [decode(side) for side in item.sides], model.habits.data == "conversations"
    if not item.questions:
        return Example(images, CAPTION_REQUEST, item.captions[:1]) if chats else Example(images, item.captions[0])
    if not chats:
        return Example(images, item.questions[0].text, item.questions[0].answers)
    (text, reply), *later = [(question.text + instruction, mode(question.answers)) for question in item.questions]
    return Example(images, text, [reply], later)


@lru_cache(maxsize=4)
def _order(count: int, seed: int, epoch: int) -> list[int]:
    return torch.randperm(count, generator=torch.Generator().manual_seed(seed_of(seed, epoch))).tolist()


def _other_side(word: re.Match[str]) -> str:
    return "right" if word[0].lower() == "left" else "left"
