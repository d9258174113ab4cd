"""vlmprune compare examples/score.py:Relative --table 1"""

from vlmprune.extend import score


@score
def Relative(weight, statistics, *, power: float = 0.5):
    """RIA (Zhang et al., ICLR 2024): a weight's share of its row and of its column, times its input's norm."""
    size = weight.abs()
    share = size / size.sum(0, keepdim=True).clamp_min(1e-30) + size / size.sum(1, keepdim=True).clamp_min(1e-30)
    return share * statistics.squares.sqrt() ** power
