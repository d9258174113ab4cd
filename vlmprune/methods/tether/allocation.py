"""Each layer's share of a tower's zeros."""

import numpy as np
from scipy.optimize import brentq

from vlmprune.extend import Layer
from vlmprune.methods.tether.sensitivity import Sensitivity

SAMPLE = 50_000  # of a layer's saliencies, for their quantiles


def allocate(layers: list[Layer], sensitivity: Sensitivity, sparsity: float, reach: float) -> dict[Layer, float]:
    """One threshold on the saliencies of all attention layers. None goes more than `reach` of the way to 0 or to 1.

    The MLPs keep the tower's ratio. What they know of other data does not show in their saliencies.
    """
    uniform, layers = dict.fromkeys(layers, sparsity), [layer for layer in layers if layer.kind != "mlp"]
    if not reach or not layers:
        return uniform
    levels, dice, curves = np.linspace(0, 1, 101), np.random.default_rng(0), []
    for layer in layers:
        saliency = sensitivity.saliency(layer).flatten()
        sample = saliency[dice.integers(len(saliency), size=SAMPLE)].double().cpu().numpy()
        curves.append(np.log(np.quantile(sample, levels) + 1e-40) + levels * 1e-3)  # rising, even among equals
    sizes = [layer.weight.numel() for layer in layers]

    def ratios(threshold: float) -> list[float]:
        below = np.array([np.interp(threshold, curve, levels) for curve in curves])
        return below.clip(sparsity * (1 - reach), sparsity + (1 - sparsity) * reach).tolist()

    threshold = brentq(lambda t: np.average(ratios(t), weights=sizes) - sparsity, np.min(curves), np.max(curves))
    return uniform | dict(zip(layers, ratios(threshold), strict=True))
