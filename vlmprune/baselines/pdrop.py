"""PyramidDrop (Xing et al., CVPR 2025)."""

import math

from pydantic import Field
from torch import Tensor

from vlmprune.models.prompt import Prompt
from vlmprune.models.tokens import TokenPolicy


class PDrop(TokenPolicy):
    """The layers form equal stages. Stage s reads the ⌊N · keepˢ⌋ image tokens that the last token attends to most."""

    stages: int = Field(4, ge=2, le=1000)

    renumbers = True

    def drops(self, layers: int) -> list[int]:
        return [layers * stage // self.stages for stage in range(1, self.stages)]

    def select(self, prompt: Prompt) -> Tensor:
        scores = prompt.attention_next()[prompt.image]
        return prompt.image[scores.topk(math.floor(prompt.image_size * self.keep**prompt.drop)).indices]
