"""BLIP for NLVR2: is a statement true of two images? transformers has no such model."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from transformers.models.blip.modeling_blip import BlipPreTrainedModel, BlipVisionModel
from transformers.models.blip.modeling_blip_text import BlipTextModel, BlipTextSelfAttention

from vlmprune.core.errors import UserError
from vlmprune.core.schema import check
from vlmprune.core.text import clean_caption
from vlmprune.models.abilities import Judge, Reply
from vlmprune.models.base import Batch, Feed
from vlmprune.models.blip_attention import Memory, read_memory
from vlmprune.models.blip_base import BERT, BERT_BLOCKS, Blip
from vlmprune.models.checkpoint import Checkpoint
from vlmprune.models.learner import Example, Habits
from vlmprune.models.pretrained import Linears, sublayers
from vlmprune.models.structure import Sublayer

WORDS = 40
VERDICTS = ("false", "true")
BRANCHES = [
    [
        Linears("cross-attention", [f"crossattention.self{j}.query"]),
        Linears("cross-attention", [f"crossattention.self{j}.{name}" for name in ("key", "value")], reads_context=True),
        Linears("cross-attention", [f"crossattention.output.dense{j}"]),
    ]
    for j in (0, 1)
]
SELF, MLP = ([group for group in BERT if group.kind == kind] for kind in ("attention", "mlp"))


class TwinAttention(nn.Module):
    """A cross-attention for each image. Early layers average the two; later ones merge them by a linear map."""

    def __init__(self, config: Any, merges: bool) -> None:
        super().__init__()
        width = config.hidden_size
        self.self0, self.self1 = (BlipTextSelfAttention(config, is_cross_attention=True) for _ in range(2))
        self.output = nn.ModuleDict({name: nn.Linear(width, width) for name in ("dense0", "dense1")})
        self.output["LayerNorm"] = nn.LayerNorm(width, config.layer_norm_eps)
        if merges:
            self.output["merge_layer"] = nn.Linear(2 * width, width)

    def forward(self, hidden: Tensor, *, encoder_hidden_states: Sequence[Memory], **_: object) -> tuple[Tensor, None]:
        left = self.output["dense0"](read_memory(self.self0, hidden, encoder_hidden_states[0]))
        right = self.output["dense1"](read_memory(self.self1, hidden, encoder_hidden_states[1]))
        merges = "merge_layer" in self.output
        joined = self.output["merge_layer"](torch.cat([left, right], -1)) if merges else (left + right) / 2
        return self.output["LayerNorm"](hidden + joined), None


class BlipForNlvr(BlipPreTrainedModel):  # type: ignore[misc]
    """Its tensors are named as in the original, apart from the vision tower's."""

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        text = config.text_config
        self.vision_model = BlipVisionModel(config.vision_config)
        self.text_encoder = BlipTextModel(text, add_pooling_layer=False)
        for index, layer in enumerate(self.text_encoder.encoder.layer):
            layer.crossattention = TwinAttention(text, merges=index >= getattr(config, "first_merging_layer", 6))
        width = text.hidden_size
        self.cls_head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, len(VERDICTS)))
        self.post_init()


class BlipNlvr(Blip, Judge):
    architecture = "BlipForNlvr"
    text_towers = ("text",)
    text_linears = [*SELF, *BRANCHES[0], *BRANCHES[1], *MLP]
    has_loss = False  # calibration pairs have no verdicts

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        super().__init__(checkpoint, device)
        own = checkpoint.config.get("fine_tuning", {})
        self.habits = check(Habits, {"data": "statements", "rate": 3e-6} | own, f"{checkpoint.name}, fine_tuning")

    @torch.no_grad()
    def judge(self, pairs: Sequence[Sequence[Image.Image]], statements: Sequence[str]) -> list[Reply]:
        with self.precision():
            states = self.states(list(map(Example, pairs, statements)))
            verdicts = self.model.cls_head(states).argmax(1).tolist()
        return [Reply(VERDICTS[verdict], state) for verdict, state in zip(verdicts, states.float(), strict=True)]

    def states(self, examples: Sequence[Example]) -> Tensor:
        """What the head reads."""
        texts = [clean_caption(example.text, WORDS) for example in examples]
        tokens = self._pad(self._ids(texts, self.enc_token, self.config.text_config.max_position_embeddings))
        return self._conclude(*tokens, self.normalised(examples))

    def loss(self, examples: Sequence[Example]) -> Tensor:
        labels = torch.tensor([VERDICTS.index(example.answers[0]) for example in examples], device=self.device)
        return functional.cross_entropy(self.infer(examples).float(), labels)

    def infer(self, examples: Sequence[Example]) -> Tensor:
        return self.model.cls_head(self.states(examples))

    def traced_pass(self, pixels: Tensor) -> object:
        """Inference, with a statement of 36 tokens."""
        return self.model.cls_head(self._conclude(self._dummy(len(pixels) // 2, 36), None, pixels))

    def normalised(self, examples: Sequence[Example]) -> Tensor:
        """All left images, then all right ones. A lone image stands for both."""
        return super().normalised([Example([e.images[side]], "") for side in (0, -1) for e in examples])

    def _text_feeds(self, batch: Batch, pixels: Tensor) -> dict[str, list[Feed]]:
        """Each image is paired with the next."""
        ids, real = self._tokenize(self._captions(batch), self.enc_token, batch.padded)

        def read() -> Tensor:
            images = self._see(pixels)
            return self._read(ids, real, (Memory(images), Memory(images.roll(1, 0)))).states

        return {"text": [Feed(read, len(ids), None if batch.padded else real)]}

    def losses(self, tower: str, batch: Batch) -> list[Feed]:
        raise UserError(f"{self.checkpoint.name} has no loss on calibration pairs.")

    def _conclude(self, ids: Tensor, real: Tensor | None, pixels: Tensor) -> Tensor:
        return self._read(ids, real, tuple(map(Memory, self._see_normalised(pixels).chunk(2)))).states[:, 0]

    def _model_class(self) -> Any:
        return BlipForNlvr

    def _sublayers(self) -> Mapping[str, tuple[str, Sequence[Sublayer]]]:
        text = [each for groups in (SELF, *BRANCHES, MLP) for each in sublayers(groups)]
        return {**super()._sublayers(), "text": (BERT_BLOCKS["text"], text)}
