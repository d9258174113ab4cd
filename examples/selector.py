"""vlmprune compare examples/selector.py:Longest --table 6"""

from vlmprune.extend import TokenPolicy


class Longest(TokenPolicy):
    """Early in the language tower, keep the image tokens with the largest norm."""

    layer: int = 2

    def drops(self, layers):
        return [self.layer]

    def select(self, prompt):
        norms = prompt.hidden[prompt.image].norm(dim=-1)
        return prompt.image[norms.topk(self.count(prompt.image_size)).indices]
