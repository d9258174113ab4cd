"""vlmprune compare examples/solver.py:Rescaled --table 1"""

from vlmprune.extend import needs, removed, solver


@solver
@needs("gram")
def Rescaled(weight, statistics, score, budget):
    """Mask by the score, then scale each row by the factor that best restores its output."""
    kept = weight.masked_fill(removed(score(weight, statistics), budget, "row-exact"), 0)
    moved = kept @ statistics.hessian
    factor = (moved * weight).sum(1, keepdim=True) / (moved * kept).sum(1, keepdim=True)
    return kept * factor.where(factor.isfinite() & (factor > 0), 1)
