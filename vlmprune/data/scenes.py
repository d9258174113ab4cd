"""Pairs of drawn scenes with a statement about both: a stand-in for NLVR2 that needs no download.

The scenes are drawn first. A form of statement is then used only if it can be made both true and false of them, and a
coin chooses which. So neither the scenes nor the statement alone says anything about the label.
"""

import io
import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

from PIL import Image, ImageDraw

from vlmprune.data.items import Item, Question, Source

SIDE, CELL = 64, 16  # in pixels; a cell holds at most one thing
COLOURS = {
    "red": (230, 50, 40),
    "green": (50, 190, 70),
    "blue": (60, 100, 240),
    "yellow": (235, 220, 50),
    "white": (235, 235, 235),
}
SHAPES = ("square", "ring", "cross")
SIDES = ("left", "right")
KINDS = list(product(COLOURS, SHAPES))
GRAMMAR = ("both", "images", "have", "a", "only", "one", "image", "has", "neither", "the", "left", "right", "and")
WORDS = (*GRAMMAR, "more", "shapes", "than", *COLOURS, *SHAPES)


@dataclass(frozen=True)
class Thing:
    colour: str
    shape: str
    x: int
    y: int
    size: int


Scene = list[Thing]


@dataclass(frozen=True)
class Puzzle:
    left: Scene
    right: Scene
    statement: str
    true: bool


def scenes(split: str, count: int) -> Source:
    """No two splits share a seed."""
    items = []
    for index in range(count):
        drawn = puzzle(f"{split}:{index}")
        question = Question(drawn.statement, (str(drawn.true).lower(),))
        left, right = partial(_encoded, drawn.left), partial(_encoded, drawn.right)
        items.append(Item(f"{split}-{index}", left, questions=(question,), read_right=right))
    return Source(f"scenes/{split}", items)


def puzzle(seed: str) -> Puzzle:
    dice = _Dice(seed)
    left, right = _scene(dice), _scene(dice)
    forms = [form for form in _forms(left, right) if {true for _, true in form} == {True, False}]
    form, true = forms[dice.below(len(forms))], bool(dice.below(2))
    fitting = [statement for statement, holds in form if holds == true]
    return Puzzle(left, right, fitting[dice.below(len(fitting))], true)


def paint(scene: Scene) -> Image.Image:
    image = Image.new("RGB", (SIDE, SIDE), (30, 30, 30))
    pen = ImageDraw.Draw(image)
    for thing in scene:
        x, y, far, colour = thing.x, thing.y, thing.size - 1, COLOURS[thing.colour]
        if thing.shape == "square":
            pen.rectangle((x, y, x + far, y + far), colour)
        elif thing.shape == "ring":
            pen.ellipse((x, y, x + far, y + far), outline=colour, width=2)
        else:
            pen.rectangle((x, y + far // 2 - 1, x + far, y + far // 2 + 1), colour)
            pen.rectangle((x + far // 2 - 1, y, x + far // 2 + 1, y + far), colour)
    return image


class _Dice(random.Random):
    def below(self, limit: int) -> int:
        """Of Python's draws, only `random` is promised to stay the same in later versions."""
        return int(self.random() * limit)


def _scene(dice: _Dice) -> Scene:
    free, things = list(product(range(0, SIDE, CELL), repeat=2)), []
    for _ in range(6 + dice.below(4)):
        (x, y), size = free.pop(dice.below(len(free))), 9 + dice.below(4)
        colour, shape = KINDS[dice.below(len(KINDS))]
        things.append(Thing(colour, shape, x + dice.below(CELL - size), y + dice.below(CELL - size), size))
    return things


def _forms(left: Scene, right: Scene) -> Iterator[list[tuple[str, bool]]]:
    """For each form, every statement with its truth."""
    in_left, in_right = ({(thing.colour, thing.shape) for thing in scene} for scene in (left, right))
    has = {" ".join(kind): (kind in in_left, kind in in_right) for kind in KINDS}
    yield [(f"both images have a {name}", a and b) for name, (a, b) in has.items()]
    yield [(f"neither image has a {name}", not (a or b)) for name, (a, b) in has.items()]
    yield [(f"only one image has a {name}", a != b) for name, (a, b) in has.items()]
    yield [
        (f"the {SIDES[one]} image has a {x} and the {SIDES[other]} image has a {y}", has[x][one] and has[y][other])
        for one, other in ((0, 1), (1, 0))
        for x, y in product(has, repeat=2)
    ]
    lead = {c: sum(thing.colour == c for thing in left) - sum(thing.colour == c for thing in right) for c in COLOURS}
    yield [
        (f"the {one} image has more {colour} shapes than the {other}", sign * lead[colour] > 0)
        for one, other, sign in (("left", "right", 1), ("right", "left", -1))
        for colour in COLOURS
    ]


def _encoded(scene: Scene) -> bytes:
    content = io.BytesIO()
    paint(scene).save(content, "BMP")
    return content.getvalue()
