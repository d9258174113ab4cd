"""How a chat model is trained, as LLaVA is: on the replies' tokens, with its vision tower frozen."""

from collections.abc import Sequence
from itertools import takewhile

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from vlmprune.core.errors import UserError
from vlmprune.models.chat_base import THINNED_DECODERS, ChatBase
from vlmprune.models.learner import Example
from vlmprune.models.thinning import NO_TARGET, ThinnedRows

MAX_TOKENS = 2048  # LLaVA's limit, with the image; a longer conversation is cut
MIN_TEXT = 512  # where the image alone comes near that


class TrainedChat(ChatBase):
    def check_training(self) -> None:
        super().check_training()
        if (kind := self.config.text_config.model_type) not in THINNED_DECODERS:
            raise UserError(f"Of chat models, those with a Llama or a Qwen2 can be trained, not with a '{kind}'.")

    def trained_parameters(self, projector: bool = True) -> dict[str, nn.Parameter]:
        vision, every = ".".join(self.towers["vision"].layers[0].name.split(".")[:2]), super().trained_parameters()
        if projector:
            return {name: each for name, each in every.items() if not name.startswith(f"{vision}.")}
        return {name: each for name, each in every.items() if name.startswith((f"{self.decoder_path}.", "lm_head."))}

    def loss(self, examples: Sequence[Example]) -> Tensor:
        """The mean over the conversations of the mean loss of a reply's token."""
        images = [example.images[0] for example in examples if example.images]
        sights = iter(self._recall(images) if images else ())
        spans, targets = [], []
        for example in examples:
            ids, following = self._conversation(example)
            spans.append(self._around(next(sights), ids) if example.images else self.span(ids))
            grown = len(spans[-1].visual) - len(ids)  # the image comes before every reply
            targets.append(torch.tensor([NO_TARGET] * grown + following, device=self.device))
        rows = ThinnedRows.empty(self.decoder, self.device, policy=self.policy, onlooker=self.onlooker)
        padded = pad_sequence(targets, batch_first=True, padding_value=NO_TARGET)
        states, wanted = rows.pick([0] * len(spans)).study(spans, padded)
        losses = functional.cross_entropy(self.model.get_output_embeddings()(states).float(), wanted, reduction="none")
        counts = [int((row != NO_TARGET).sum()) for row in targets]
        return torch.stack([own.sum() / max(len(own), 1) for own in losses.split(counts)]).mean()

    def _conversation(self, example: Example) -> tuple[list[int], list[int]]:
        """Its tokens, with one for the image; and for each, the next one if that belongs to a reply."""
        said = [example.text, example.answers[0], *(text for turn in example.later for text in turn)]
        first, *later = map(self._as_text, said)
        prompts = [self._template(first, bool(example.images), *later[:count]) for count in range(len(said))]
        *starts, ids = self.processor.tokenizer(prompts).input_ids
        ends = [sum(takewhile(bool, map(int.__eq__, start, ids))) for start in starts] + [len(ids)]
        following = [NO_TARGET] * len(ids)
        for start, end in zip(ends[::2], ends[1::2], strict=True):
            following[start - 1 : end - 1] = ids[start:end]
        room = max(MAX_TOKENS - self.image_tokens * len(example.images), MIN_TEXT)
        return ids[:room], following[:room]
