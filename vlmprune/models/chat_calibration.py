"""How a chat model is calibrated: it is asked for a caption, and the pair's text is its reply."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from vlmprune.models.abilities import CAPTION_REQUEST
from vlmprune.models.base import Batch, Feed
from vlmprune.models.chat_base import ChatBase
from vlmprune.models.decoding import pad, run_decoder
from vlmprune.models.sight import Pictures

KEPT_BYTES = 8e6  # calibration prepares an image again for each pass, rather than keep more than this of it
LOSS_IMAGES = 8


class CalibratedChat(ChatBase):
    """Calibration sees every token, whatever the token policy."""

    def batch_size(self, wanted: int, padded: bool = False) -> int:
        """Where padding counts, texts are padded in twos on every device, as in PORTA's release."""
        return 2 if padded else max(wanted // self.tiles, 1)

    def feeds(self, batch: Batch) -> dict[str, list[Feed]]:
        pictures = self._prepare(batch.images)
        kept = pictures if sum(x.nbytes for x in pictures.inputs.values()) <= KEPT_BYTES * len(batch.images) else None

        def prepare() -> Pictures:
            return kept or self._prepare(batch.images)

        feeds = {"vision": [Feed(lambda: torch.cat(list(self._encode(prepare()))), len(batch.images))]}
        if batch.texts is not None:
            ids, _ = self._conversations(batch, pictures)

            def read() -> Tensor:
                if batch.apart:
                    return self._read(ids)
                again = prepare()
                if self.encoded is None:
                    return self._read(ids, again, self._encode(again))
                return self._read(ids, again, [self._kept(self._prepare([image])) for image in batch.images])

            visual = pad([torch.tensor(row) == self.config.image_token_id for row in ids]).to(self.device)
            feeds["language"] = [Feed(read, len(ids), None if batch.padded else self._real(ids), visual=visual)]
        return feeds

    def losses(self, tower: str, batch: Batch) -> list[Feed]:
        """The mean cross-entropy of the replies' tokens, in terms small enough to run."""
        if tower == "vision" and batch.apart:
            return []
        assert batch.texts is not None
        size, lengths = self.batch_size(LOSS_IMAGES), []

        def term(part: Batch) -> Feed:
            pictures = self._prepare(part.images)
            ids, starts = self._conversations(part, pictures)
            real = self._real(ids)
            replied = real & (torch.arange(real.shape[1]) >= torch.tensor(starts)[:, None]).to(self.device)
            targets = pad([torch.tensor(row) for row in ids]).to(self.device)[replied]
            lengths.append(len(targets))
            fixed = None if tower == "vision" or batch.apart else self._encode(pictures)

            def loss() -> Tensor:
                hidden = self._read(ids) if batch.apart else self._read(ids, pictures, fixed or self._encode(pictures))
                logits = self.model.get_output_embeddings()(hidden[:, :-1][replied[:, 1:]])
                return functional.cross_entropy(logits.double(), targets, reduction="sum") / sum(lengths)

            return Feed(loss, len(ids))

        parts = (slice(start, start + size) for start in range(0, len(batch.images), size))
        return [term(replace(batch, images=batch.images[part], texts=batch.texts[part])) for part in parts]

    def _conversations(self, batch: Batch, pictures: Pictures) -> tuple[list[list[int]], list[int]]:
        """Each one's tokens, and where its reply starts."""
        assert batch.texts is not None
        if batch.apart:
            bare = self.processor.tokenizer([self._as_text(text) for text in batch.texts]).input_ids
            return bare, [1] * len(bare)
        prompt = self._tokens(CAPTION_REQUEST, True)
        at = prompt.index(self.config.image_token_id)
        rows = [self._tokens(CAPTION_REQUEST, True, text) for text in batch.texts]
        rows = [row[:at] + image + row[at + 1 :] for row, image in zip(rows, pictures.tokens, strict=True)]
        return rows, [len(prompt) + len(image) - 1 for image in pictures.tokens]

    def _real(self, ids: list[list[int]]) -> Tensor:
        return pad([torch.ones(len(row), dtype=torch.bool) for row in ids]).to(self.device)

    def _read(self, ids: list[list[int]], pictures: Pictures | None = None, features: Sequence[Tensor] = ()) -> Tensor:
        """The last hidden states of whole conversations."""
        filler = self.processor.tokenizer.pad_token_id or 0
        rows = [row + [filler] * (max(map(len, ids)) - len(row)) for row in ids]
        spans = [self.span(row, pictures.inputs if pictures else None, i) for i, row in enumerate(rows)]
        embeddings = torch.stack([span.embeddings for span in spans])
        if pictures:
            embeddings[torch.stack([span.visual for span in spans])] = torch.cat(list(features)).to(embeddings.dtype)
        positions = torch.stack([span.positions for span in spans])
        return run_decoder(self.decoder, embeddings, positions, self._real(ids), use_cache=False)
