"""What BLIP's models share: towers, and images and texts prepared as the original prepares them."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from functools import partial
from itertools import groupby
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor

from vlmprune.core.errors import UserError
from vlmprune.core.text import clean_caption
from vlmprune.models import blip_original
from vlmprune.models.base import Batch, Feed, Tower
from vlmprune.models.blip_attention import Memory, accept_memory
from vlmprune.models.blip_decoding import text_losses
from vlmprune.models.checkpoint import Checkpoint
from vlmprune.models.dual import normalise
from vlmprune.models.encoders import Encoders
from vlmprune.models.encoding import Flow, Scored, fused_attention
from vlmprune.models.learner import Example
from vlmprune.models.pretrained import MLP, Linears, find_blocks, sublayers
from vlmprune.models.structure import Sublayer
from vlmprune.models.tokens import ALL_TOKENS

TOKENS, PADDED_TOKENS, CAPTION_WORDS = 35, 30, 30
VIT = [Linears("attention", ["self_attn.qkv"], fused=True), Linears("attention", ["self_attn.projection"]), *MLP]
BERT = [
    Linears("attention", ["attention.self.query", "attention.self.key", "attention.self.value"]),
    Linears("attention", ["attention.output.dense"]),
    Linears("cross-attention", ["crossattention.self.query"]),
    Linears("cross-attention", ["crossattention.self.key", "crossattention.self.value"], reads_context=True),
    Linears("cross-attention", ["crossattention.output.dense"]),
    Linears("mlp", ["intermediate.dense"]),
    Linears("mlp", ["output.dense"]),
]
VIT_BLOCKS = "vision_model.encoder.layers"
BERT_BLOCKS = {"text": "text_encoder.encoder.layer", "decoder": "text_decoder.bert.encoder.layer"}


def by_length(items: Sequence[Sized], size: int) -> Iterator[list[int]]:
    """Batches of indices, with like lengths together."""
    order = sorted(range(len(items)), key=lambda index: len(items[index]))
    return (order[start : start + size] for start in range(0, len(order), size))


def once_if(fixed: bool, run: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """`run` itself or, if its result is fixed, a function that returns the result computed now."""
    if not fixed:
        return run
    result = run()
    return lambda: result


class Blip(Encoders):
    resizable = True
    text_linears = BERT
    text_towers: tuple[str, ...]  # each reads the tower before it

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        super().__init__(checkpoint, device)
        vision, text = self.config.vision_config, self.config.text_config
        self.image_size = checkpoint.resolution or vision.image_size
        if checkpoint.resolution and checkpoint.resolution % vision.patch_size:
            raise UserError(
                f"{checkpoint.name} cuts images into patches of {vision.patch_size} px, so --resolution must be a "
                f"multiple of that, not {checkpoint.resolution}."
            )
        accept_memory(self.model)
        for units in self.units():
            if (units.tower, units.kind) == ("vision", "attention"):
                units.owner.forward = partial(fused_attention, units)
        self.dec_token: int = text.bos_token_id
        # What a text starts with when it is read with an image: [ENC], which follows [DEC]. None keeps [CLS].
        self.enc_token: int | None = self.dec_token + 1 if self.dec_token + 1 < text.vocab_size else None
        self._finish()

    def feeds(self, batch: Batch) -> dict[str, list[Feed]]:
        pixels = self._pixels(batch.images)
        vision = {"vision": [Feed(lambda: self._see(pixels), len(pixels))]}
        return vision if batch.texts is None else vision | self._text_feeds(batch, pixels)

    @abstractmethod
    def _text_feeds(self, batch: Batch, pixels: Tensor) -> dict[str, list[Feed]]: ...

    def _find_towers(self) -> dict[str, Tower]:
        patches = (self.image_size // self.config.vision_config.patch_size) ** 2
        towers = {"vision": Tower("vision", find_blocks(self.model, VIT_BLOCKS, VIT), patches + 1)}
        for name in self.text_towers:
            towers[name] = Tower(
                name, find_blocks(self.model, BERT_BLOCKS[name], self.text_linears), TOKENS, (*towers,)
            )
        return towers

    def _sublayers(self) -> Mapping[str, tuple[str, Sequence[Sublayer]]]:
        texts = {name: (BERT_BLOCKS[name], sublayers(self.text_linears)) for name in self.text_towers}
        return {"vision": (VIT_BLOCKS, sublayers(VIT))} | texts

    def resize(self, image: Image.Image) -> Tensor:
        return pil_to_tensor(image.convert("RGB").resize((self.image_size,) * 2, Image.Resampling.BICUBIC))

    def _read_state(self) -> dict[str, Tensor] | None:
        file = self.checkpoint.file
        return None if file is None else blip_original.read_state(file, self.architecture)

    def _read_processor(self) -> Any:
        if self.checkpoint.file is None:
            return super()._read_processor()
        return blip_original.read_processor(self.checkpoint.folder, self.config.vision_config.image_size)

    def _check_processor(self) -> None:
        super()._check_processor()
        size = self.processor.image_processor.size
        self.mean, self.std = self._normalisation((size["height"], size["width"]))

    def _see(self, pixels: Tensor) -> Tensor:
        """The vision tower's output for images from `resize`."""
        return self._see_normalised(normalise(pixels.to(self.device), self.mean, self.std))

    def _see_normalised(self, pixels: Tensor) -> Tensor:
        vision = self.model.vision_model
        if self.policy is ALL_TOKENS:
            return vision(pixels, interpolate_pos_encoding=True).last_hidden_state
        hidden = vision.embeddings(self._shown(pixels), interpolate_pos_encoding=True)
        return vision.post_layernorm(self._through_vision(hidden, pixels))

    def _read(self, ids: Tensor, real: Tensor | None, memory: object = None) -> Memory:
        """The text encoder's output. Without a memory, it skips its cross-attention."""
        encoder = self.model.text_encoder
        if not self.policy.thins:
            return Memory(encoder(ids, real, encoder_hidden_states=memory).last_hidden_state, real)
        flow = self._thin("text", Flow(encoder.embeddings(ids), real), memory=memory)
        return Memory(flow.hidden, flow.real)

    def _read_with(self, images: Tensor, texts: Sequence[list[str]], batch_size: int) -> list[Tensor]:
        """The text encoder's output, without padding, for each text of each row of `_see`.

        An image's texts share its keys and values, unless batches must be full.
        """
        owners = [image for image, own in enumerate(texts) for _ in own]
        rows, states = self._ids([text for own in texts for text in own], self.enc_token), dict[int, Tensor]()
        runs = groupby(range(len(rows)), lambda index: 0 if self.depends_on_batch else owners[index])
        for image, run in ((image, list(run)) for image, run in runs):
            shared = Memory(images[image, None], reused=True)
            for batch in ([run[at] for at in each] for each in by_length([rows[index] for index in run], batch_size)):
                memory = Memory(images[[owners[index] for index in batch]]) if self.depends_on_batch else shared
                read = self._read(*self._pad([rows[index] for index in batch]), memory)
                assert read.real is not None
                states |= {index: state[real] for index, state, real in zip(batch, read.states, read.real, strict=True)}
        return [states[index] for index in range(len(rows))]

    def _decoder_losses(self, ids: Tensor, real: Tensor, memory: Memory, given: int = 1) -> Tensor:
        """No policy scores the decoder's tokens, so to an onlooker they matter alike."""
        losses = text_losses(self.model.text_decoder, ids, real, memory, given)
        if self.onlooker:
            self.onlooker(Scored(real[:, 1:].float(), real[:, 1:]))
        return losses

    def _ids(self, texts: Sequence[str], first: int | None, limit: int = TOKENS) -> list[list[int]]:
        """Token ids up to [SEP], with `first` in place of [CLS]."""
        rows = self.processor.tokenizer(list(texts), truncation=True, max_length=limit).input_ids
        return rows if first is None else [[first, *row[1:]] for row in rows]

    def _pad(self, rows: Sequence[list[int]], length: int | None = None) -> tuple[Tensor, Tensor]:
        """Ids, and where they are not padding."""
        length, pad = length or max(map(len, rows)), self.config.text_config.pad_token_id
        ids = torch.tensor([row + [pad] * (length - len(row)) for row in rows], device=self.device)
        return ids, torch.tensor([[i < len(row) for i in range(length)] for row in rows], device=self.device)

    def _tokenize(self, texts: Sequence[str], first: int | None, padded: bool) -> tuple[Tensor, Tensor]:
        if padded:
            return self._pad(self._ids(texts, first, PADDED_TOKENS), PADDED_TOKENS)
        return self._pad(self._ids(texts, first))

    def _spell(self, ids: list[int]) -> str:
        """A decoded text, without the [DEC] that it starts with."""
        return self.processor.tokenizer.decode(ids[1:], skip_special_tokens=True, clean_up_tokenization_spaces=True)

    @staticmethod
    def _captions(batch: Batch) -> list[str]:
        assert batch.texts is not None, "only the vision tower runs without texts"
        return [clean_caption(text, CAPTION_WORDS) for text in batch.texts]

    @staticmethod
    def _cleaned(examples: Sequence[Example]) -> list[str]:
        return [clean_caption(example.text, CAPTION_WORDS) for example in examples]
