"""FastV (Chen et al., ECCV 2024), dropping once at prefill."""

from pydantic import PositiveInt
from torch import Tensor

from vlmprune.models.prompt import Prompt
from vlmprune.models.tokens import TokenPolicy


class FastV(TokenPolicy):
    """Before layer K, keep the image tokens to which the last token attended most in layer K − 1."""

    layer: PositiveInt = 2

    trainable = False

    def drops(self, layers: int) -> list[int]:
        return [self.layer]

    def select(self, prompt: Prompt) -> Tensor:
        scores = prompt.attention_before()[prompt.image]
        return prompt.image[scores.topk(self.count(prompt.image_size)).indices]
