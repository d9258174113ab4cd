"""vlmprune compare examples/recipe.py:Shrunk --table 3"""

from vlmprune.extend import Recipe, TokenPolicy


class Unusual(TokenPolicy):
    """Keep the patches that lie farthest from the image's mean patch."""

    for_encoders = True

    def reduce(self, tile):
        patches = tile.states[tile.has_class_token :]
        kept = (patches - patches.mean(0)).norm(dim=-1).topk(self.count(tile.size)).indices.sort().values
        return patches[kept], kept + tile.has_class_token


Shrunk = Recipe(
    summary="Drops the plainest patches, and then fine-tunes.",
    steps=[{"kind": "tokens", "policy": Unusual}, {"kind": "train"}],
)
