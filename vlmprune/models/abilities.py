"""What a task may need of a model, beyond the embeddings of `DualEncoder`."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from PIL import Image
from torch import Tensor

from vlmprune.models.base import Adapter
from vlmprune.models.dual import DualEncoder

CAPTION_REQUEST = "Provide a one-sentence caption for the provided image."


@dataclass(frozen=True)
class Request:
    """An image with all its questions, so that it is encoded once. Only an `Assistant` takes one without an image."""

    image: Image.Image | None
    questions: Sequence[str]


@dataclass(frozen=True)
class Decoding:
    """How to answer. A model uses the fields that apply to it."""

    instruction: str = ""  # an `Assistant` reads it after each question
    max_tokens: int = 16
    decided: Callable[[str], bool] | None = None  # true once no more text could change what a reply is taken for
    candidates: Sequence[str] | None = None  # a model that `ranks` chooses among these


@dataclass(frozen=True)
class Reply:
    text: str
    state: Tensor  # the decoder's last hidden state, from which the reply's first token is read


class Answerer(Adapter):
    ranks = False

    @abstractmethod
    def answer(self, requests: Sequence[Request], decoding: Decoding, batch_size: int = 8) -> list[Reply]:
        """A reply to every question, in order. Unless it `depends_on_batch`, the batches make no difference."""


class Captioner(Adapter):
    @abstractmethod
    def caption(self, images: Sequence[Image.Image], batch_size: int = 8) -> list[Reply]: ...


class Assistant(Answerer, Captioner):
    """A chat model: it follows instructions, with or without an image."""

    def caption(self, images: Sequence[Image.Image], batch_size: int = 8) -> list[Reply]:
        return self.answer([Request(image, [CAPTION_REQUEST]) for image in images], Decoding(max_tokens=64), batch_size)


class Judge(Adapter):
    @abstractmethod
    def judge(self, pairs: Sequence[Sequence[Image.Image]], statements: Sequence[str]) -> list[Reply]:
        """For one batch: whether each statement is "true" or "false" of its left and right image."""


class Matcher(DualEncoder):
    """A dual encoder that can also read an image and a text together, to re-rank."""

    @abstractmethod
    def match_each(self, pixels: Tensor, texts: Sequence[list[str]], batch_size: int = 32) -> Tensor:
        """For a batch of images from `resize`, the logit with which each of an image's texts matches it, in one row."""

    def match(self, pixels: Tensor, texts: list[str], batch_size: int = 32) -> Tensor:
        """The same for one image."""
        return self.match_each(pixels[None], [texts], batch_size)
