"""The two protocols. What each changes in a method stands in that method's recipe."""

from dataclasses import dataclass, replace
from typing import Literal

from vlmprune.core.errors import unknown

View = Literal["model", "crop", "squash", "augment"]
"""How an image is framed before the model's own preprocessing; see `vlmprune.data.images`."""


@dataclass(frozen=True)
class Protocol:
    name: str
    calibration_samples: int
    calibration_view: View = "model"
    classification_view: View = "model"
    retrieval_view: View = "model"
    calibration_words: int | None = None  # if set, captions are cleaned and cut to this many words
    retrieval_words: int | None = None
    towers_apart: bool = False  # a chat model's language tower calibrates on bare captions
    template: str | None = None  # if set, replaces each task's own prompts
    rerank: int | None = None  # if set, replaces each retrieval task's own depth
    released_choices: bool = False  # multiple choice is asked, read and grouped as in PORTA's release
    evaluation_dtype: str = "float32"


STANDARD = Protocol("standard", calibration_samples=128)
PUBLISHED = Protocol(
    "published",
    calibration_samples=256,
    calibration_view="augment",
    classification_view="crop",
    retrieval_view="squash",
    calibration_words=40,
    retrieval_words=30,
    towers_apart=True,
    template="a photo of a {}",
    rerank=64,
    released_choices=True,
    evaluation_dtype="bfloat16",
)
# UPop, MADTP and CoMP, whose tables count MACs, score as the benchmarks do, but for the framing of retrieval.
PUBLISHED_FOR_MACS = replace(STANDARD, name="published", retrieval_view="squash", retrieval_words=30)
PROTOCOLS = {protocol.name: protocol for protocol in (STANDARD, PUBLISHED)}


def find_protocol(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise unknown("protocol", name, PROTOCOLS)
    return PROTOCOLS[name]
