"""Instruction data in LLaVA's format: a JSON list of conversations, each about one image or none."""

import gc
import json
from itertools import count
from pathlib import Path
from typing import Any

from vlmprune.core.errors import UserError
from vlmprune.core.files import read_text
from vlmprune.data.annotations import split_file
from vlmprune.data.items import Item, Question, Source, image_file, no_image

MARKER = "<image>"
ASKS = {"human": True, "user": True, "gpt": False, "assistant": False}
FORM = '{"image": "a.jpg", "conversations": [{"from": "human", "value": "..."}, {"from": "gpt", "value": "..."}]}'


def llava_instruct(folder: Path, split: str) -> Source | None:
    path = split_file(folder, split, train="llava_v1_5_mix665k.json")
    return read_conversations(path) if path else None


def read_conversations(path: Path) -> Source:
    """An item for each record. Each is made as soon as it is parsed, so the records are never all in memory."""
    folder, numbers = path.parent, count(1)

    def convert(record: dict[str, Any]) -> object:
        if "conversations" not in record:
            return record
        number, image = next(numbers), record.get("image")
        try:
            if image and not isinstance(image, str):
                raise ValueError("its 'image' is not one file name")
            name, read = image_file(folder, image) if image else (path.name, no_image)
            return Item(f"{name} (record {number})", read, questions=_turns(record["conversations"]))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            reason = error if isinstance(error, ValueError) else "a turn lacks a text under 'from' or 'value'"
            raise UserError(f"{path}, record {number}: {reason}. Write it as: {FORM}") from error

    remedy = f"A .json file is a list of records such as {FORM}; a table with one object a line is a .jsonl file."
    collecting = gc.isenabled()
    gc.disable()  # it would search millions of new objects for cycles, again and again
    try:
        items = json.loads(read_text(path), object_hook=convert)
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is not JSON ({error}). {remedy}") from error
    finally:
        if collecting:
            gc.enable()
    if not isinstance(items, list) or not items:
        raise UserError(f"{path} holds no list of records. {remedy}")
    for number, item in enumerate(items, start=1):
        if not isinstance(item, Item):
            raise UserError(f"{path}, record {number} has no 'conversations'. {remedy}")
    return Source(path.name, items)


def _turns(turns: list[dict[str, str]]) -> tuple[Question, ...]:
    """As in LLaVA's training, a reply before the first question is left out; so is a last question without one."""
    asks = [ASKS.get(turn["from"].strip().lower()) for turn in turns]
    if None in asks:
        raise ValueError(f"a turn is from '{turns[asks.index(None)]['from']}', and not from 'human' or 'gpt'")
    start = int(asks[:1] == [False])
    texts = [turn["value"] for turn in turns[start:]]
    if len(texts) < 2 or not all(asks[start::2]) or any(asks[start + 1 :: 2]):
        raise ValueError("its turns are not questions and replies, one after the other")
    if not all(isinstance(text, str) for text in texts):
        raise TypeError
    asked = (text.replace(MARKER, "").strip() if MARKER in text else text for text in texts[::2])
    return tuple(Question(text, (reply,)) for text, reply in zip(asked, texts[1::2], strict=False))
