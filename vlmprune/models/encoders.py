"""What BLIP, CLIP and SigLIP share once they are trained, or drop tokens in their encoders."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from vlmprune.core.errors import UserError
from vlmprune.models.dual import normalise
from vlmprune.models.encoding import Flow, Place, Scored, run_block
from vlmprune.models.learner import Example, Learner
from vlmprune.models.tokens import Tile, TokenPolicy

QUEUE = 57_600  # the earlier embeddings with which the papers' retrieval models compare a batch


class Encoders(Learner):
    mean: Sequence[float]
    std: Sequence[float]
    has_class_token = True  # in the vision tower
    _summaries: dict[str, Tensor] | None = None

    @abstractmethod
    def resize(self, image: Image.Image) -> Tensor: ...

    @abstractmethod
    def infer(self, examples: Sequence[Example]) -> object:
        """The passes that count as one use of the model on each example."""

    @abstractmethod
    def traced_pass(self, pixels: Tensor) -> object:
        """The pass whose operations the papers count, on the images from `normalised` and on dummy text."""

    def normalised(self, examples: Sequence[Example]) -> Tensor:
        """The vision tower's input."""
        return normalise(self._pixels([example.images[0] for example in examples]).to(self.device), self.mean, self.std)

    @property
    def encoders(self) -> list[str]:
        """The towers in which tokens can be dropped."""
        return [name for name in ("vision", "text") if name in self.towers]

    @property
    def depends_on_batch(self) -> bool:
        return self.policy.thins

    def check_policy(self, policy: TokenPolicy) -> None:
        if not policy.for_encoders:
            name = self.checkpoint.name
            raise UserError(f"{policy.name} drops a chat model's image tokens, but {name} is no chat model.")

    @contextmanager
    def summaries(self) -> Iterator[dict[str, Tensor]]:
        """By tower, what the policy added up in its first pass within this context."""
        self._summaries = {}
        try:
            yield self._summaries
        finally:
            self._summaries = None

    def _finish(self) -> None:
        super()._finish()
        for name in self.encoders:
            attentions = [each for each in self.units() if (each.tower, each.kind) == (name, "attention")]
            for block, units in zip(self.towers[name].blocks, attentions, strict=True):
                block.module.forward = partial(run_block, block.module, units)

    def _pixels(self, images: Sequence[Image.Image]) -> Tensor:
        return torch.stack([self.resize(image) for image in images])

    def _shown(self, pixels: Tensor) -> Tensor:
        """At the policy's area, as a nearly square grid of patches."""
        if self.policy.area == 1:
            return pixels
        patch = self.config.vision_config.patch_size
        side = self.image_size // patch
        rows = max(round(side * self.policy.area**0.5), 1)
        columns = min(max(round(side**2 * self.policy.area / rows), 1), side)
        return functional.interpolate(pixels, (rows * patch, columns * patch), mode="bicubic", antialias=True)

    def _through_vision(self, hidden: Tensor, pixels: Tensor) -> Tensor:
        """The vision blocks under the policy, from the embeddings of `pixels`."""
        first, kept = int(self.has_class_token), []
        if self.policy.thins:
            return self._thin("vision", Flow(hidden), first).hidden
        for states, seed in zip(hidden, (pixels > 0).flatten(1).sum(1).tolist(), strict=True):
            kept.append(torch.cat([states[:first], self.policy.reduce(Tile(states, seed, self.has_class_token))[0]]))
        return self.model.vision_model.encoder(torch.stack(kept)).last_hidden_state

    def _thin(self, tower: str, flow: Flow, first: int = 1, memory: object = None) -> Flow:
        for layer, block in enumerate(self.towers[tower].blocks):
            place = Place(tower, layer, first, self.policy_weights, self.onlooker)
            flow = block.module(flow, place=place, thin=self.policy.thin, memory=memory)
        if self.onlooker and flow.scores is not None:
            real = torch.ones_like(flow.scores, dtype=torch.bool) if flow.real is None else flow.real[:, first:]
            self.onlooker(Scored(flow.scores, real, first))
        if self._summaries is not None and flow.summary is not None:
            self._summaries.setdefault(tower, flow.summary)
        return flow

    def _dummy(self, rows: int, tokens: int) -> Tensor:
        """Token ids that differ within a text."""
        return (torch.arange(tokens, device=self.device) % self.config.text_config.vocab_size).expand(rows, -1)

    @staticmethod
    def _against_queue(*embeddings: Tensor) -> list[Tensor]:
        return [each @ each.new_zeros(each.shape[1], QUEUE + 1) for each in embeddings]
