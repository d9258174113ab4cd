"""The ways in which a model can be made cheaper. Each has a level, which a stage raises."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import Field
from torch import Tensor

from vlmprune.baselines.madtp import DynamicTokens
from vlmprune.baselines.pdrop import PDrop
from vlmprune.models.prompt import Prompt
from vlmprune.models.structure import Units
from vlmprune.models.tokens import TokenPolicy
from vlmprune.pruning.cost import ChatMeter, Meter

VISION_TOKENS, LANGUAGE_TOKENS = "vision tokens", "language tokens"
PARAMETERS = ("cross-modal parameters", "vision parameters", "language parameters")
SHARE_STEP, TEMPERATURE_STEP = 0.02, 0.4
WARM, HOTTEST = 0.001, 1e5


class JointDrop(PDrop):
    """PDrop's rule for the text as well, with a factor of its own."""

    keep_text: float = Field(default=1.0, ge=0, le=1)

    def discard(self, prompt: Prompt) -> Tensor:
        count = len(prompt.text) - math.ceil(prompt.text_size * self.keep_text**prompt.drop)
        askers = (prompt.text[:, None] < prompt.text.new_tensor(prompt.asking)).sum(1)  # a later turn has fewer
        return prompt.text[(prompt.attention_next()[prompt.text] / askers).topk(count, largest=False).indices]

    def scaled(self, factor: float) -> TokenPolicy:
        return super().scaled(factor).model_copy(update={"keep_text": max(1 - factor * (1 - self.keep_text), 0)})


@dataclass(frozen=True)
class Mode:
    """The level of parameters is the share removed. That of tokens is a temperature, or 1 − keep in a chat model."""

    name: str
    units: Sequence[Units]  # whose MACs it lowers
    step: float = SHARE_STEP  # the published one
    start: float = 0
    top: float = 1
    part: float = 1  # of those MACs, the share that its tokens take

    @property
    def of_tokens(self) -> bool:
        return self.name not in PARAMETERS


def find_modes(meter: Meter, units: Sequence[Units]) -> list[Mode]:
    """Those that it has, in the order in which ties are broken."""
    cross = [each for each in units if each.kind == "cross-attention"]
    vision = [each for each in units if each.tower == "vision"]
    language = [each for each in units if each.tower != "vision" and each.kind != "cross-attention"]
    if isinstance(meter, ChatMeter):
        seen = meter.image_share()
        tokens = [Mode(VISION_TOKENS, language, part=seen), Mode(LANGUAGE_TOKENS, language, part=1 - seen)]
    else:
        thinned = {VISION_TOKENS: vision, LANGUAGE_TOKENS: [each for each in language if each.tower == "text"]}
        tokens = [Mode(name, own, TEMPERATURE_STEP, WARM, HOTTEST) for name, own in thinned.items()]
    return [mode for mode in (*tokens, *map(Mode, PARAMETERS, (cross, vision, language))) if mode.units]


def at_levels(policy: TokenPolicy, levels: Mapping[str, float]) -> TokenPolicy:
    vision, language = levels[VISION_TOKENS], levels.get(LANGUAGE_TOKENS, 0)
    if isinstance(policy, DynamicTokens):
        return policy.model_copy(update={"temperature": vision, "text_temperature": language})
    return policy.model_copy(update={"keep": 1 - vision, "keep_text": 1 - language})
