"""vlmprune compare examples/allocation.py:Deeper --table 1"""

from vlmprune.extend import allocation, needs


@allocation
@needs("weights")
def Deeper(context, sparsity, *, slope: float = 0.2):
    """Later blocks lose more. A tower's blocks are of one size, so the mean stays."""
    return {
        layer: sparsity + slope * ((depth + 0.5) / len(tower.blocks) - 0.5)
        for tower in context.towers
        for depth, block in enumerate(tower.blocks)
        for layer in block.layers
    }
