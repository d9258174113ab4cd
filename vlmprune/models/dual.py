"""Models that embed images and texts apart, into one space."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from vlmprune.core.errors import UserError
from vlmprune.models.base import Adapter, Batch, Feed


def normalise(pixels: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    """From bytes to a vision tower's input."""
    shift, scale = torch.tensor([mean, std], device=pixels.device).view(2, 3, 1, 1)
    return (pixels / 255 - shift) / scale


class DualEncoder(Adapter):
    """Towers `vision` and `text`. A family supplies the preprocessing and the two forward passes."""

    mean: Sequence[float]
    std: Sequence[float]
    pooled: dict[str, int]  # by tower, the token that alone makes the embedding, if it is always the same one

    @abstractmethod
    def resize(self, image: Image.Image) -> Tensor:
        """The model's own resizing and cropping: (3, height, width) in uint8."""

    @abstractmethod
    def _encode_images(self, pixels: Tensor) -> Tensor: ...

    @abstractmethod
    def _feed_texts(self, texts: list[str], padded: bool) -> Feed: ...

    def embed_images(self, images: Iterable[Image.Image]) -> Tensor:
        """Unit vectors, one a row."""
        return self.embed_pixels(torch.stack([self.resize(image.convert("RGB")) for image in images]))

    def embed_pixels(self, pixels: Tensor) -> Tensor:
        """The same for a stack of images from `resize`."""
        return self._embed("vision", self._feed_images(pixels))

    def embed_texts(self, texts: list[str]) -> Tensor:
        return self._embed("text", self._feed_texts(texts, padded=False))

    def token_ids(self, texts: list[str]) -> Tensor:
        """At the text tower's full length, for `encode_ids`."""
        raise UserError(f"{self.checkpoint.name} has no text tower that reads token ids alone, which ONNX needs.")

    def encode_ids(self, ids: Tensor) -> Tensor:
        raise NotImplementedError

    def feeds(self, batch: Batch) -> dict[str, list[Feed]]:
        feeds = {"vision": [self._feed_images(torch.stack([self.resize(image) for image in batch.images]))]}
        return feeds if batch.texts is None else feeds | {"text": [self._feed_texts(batch.texts, batch.padded)]}

    def losses(self, tower: str, batch: Batch) -> list[Feed]:
        feeds, other = self.feeds(batch), "text" if tower == "vision" else "vision"
        moving, fixed = feeds[tower][0], self._embed(other, feeds[other][0]).double()
        return [Feed(lambda: self._pair_loss(self._embed(tower, moving).double() @ fixed.T), moving.samples)]

    def _pair_loss(self, cosines: Tensor) -> Tensor:
        """SigLIP's sigmoid loss if the model has a logit bias, and otherwise CLIP's. Both are symmetric."""
        logits = cosines * self._logit_scale
        if (bias := getattr(self.model, "logit_bias", None)) is not None:
            signs = 2 * torch.eye(len(logits), device=self.device) - 1
            return -functional.logsigmoid(signs * (logits + bias)).sum(1).mean()
        return -(logits.log_softmax(0) + logits.log_softmax(1)).diagonal().mean() / 2

    @property
    def _logit_scale(self) -> Tensor | float:
        return self.model.get_parameter("logit_scale").exp()

    def _feed_images(self, pixels: Tensor) -> Feed:
        return Feed(partial(self._encode_bytes, pixels), len(pixels))

    def _encode_bytes(self, pixels: Tensor) -> Tensor:
        return self._encode_images(normalise(pixels.to(self.device), self.mean, self.std))

    @torch.no_grad()
    def _embed(self, tower: str, feed: Feed) -> Tensor:
        with self.precision(), self._pooled_token_only(tower):
            return functional.normalize(feed.run().float(), dim=-1)

    @contextmanager
    def _pooled_token_only(self, tower: str) -> Iterator[None]:
        """Run the last MLP on the one token that is read. Its result is broadcast over the unread ones."""
        if tower not in self.pooled:
            yield
            return
        mlp = self.towers[tower].blocks[-1].module.get_submodule("mlp")
        with mlp.register_forward_pre_hook(lambda _, args: args[0][:, self._pooled_token(tower), None]):
            yield

    def _pooled_token(self, tower: str) -> int:
        return self.pooled[tower]
