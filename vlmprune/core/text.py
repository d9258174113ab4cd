"""Prompts and captions."""

import re

PLACEHOLDER = re.compile(r"\{c?\}")  # {c} is how CLIP_benchmark's template files write it
PUNCTUATION = re.compile(r'[.!"()*#:;~]')


def prompt(template: str, name: str) -> str:
    return PLACEHOLDER.sub(lambda _: name.replace("_", " "), template)


def clean_caption(caption: str, words: int | None) -> str:
    """BLIP's cleaning, which PORTA inherits: lower case, no punctuation, at most `words` words. None: as it is."""
    if words is None:
        return caption
    return " ".join(PUNCTUATION.sub(" ", caption.lower()).split()[:words])


def clean_question(question: str) -> str:
    """BLIP's, which deletes what it turns into spaces in a caption."""
    return PUNCTUATION.sub("", question.lower())
