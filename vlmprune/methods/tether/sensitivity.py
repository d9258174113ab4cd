"""How much each token and each output of a layer matters to the dense tower's result.

g is the gradient, at a layer's output, of a random projection of that result. The mean of ⟨g, Δy⟩² is then the
squared change of the result that an error Δy makes, to first order. No label or loss is involved.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional

from vlmprune.extend import Arrays, Block, Layer, Spectrum, Stream, add_upper_gram, mirrored
from vlmprune.methods.tether.watching import Products, groups_of, places_of


@dataclass
class Sensitivity:
    tokens: dict[Layer, dict[int, Tensor]] = field(default_factory=lambda: defaultdict(dict))  # ‖g‖², by stream
    outputs: dict[Layer, Tensor] = field(default_factory=dict)  # Σ g gᵀ from the diagonal up; if wide, the diagonal
    inputs: dict[Layer, Tensor] = field(default_factory=dict)  # Σ ‖g‖² · (x − its batch's mean)²
    places: dict[Layer, Tensor] = field(default_factory=dict)  # for each position in a sample: Σ ‖g‖², and Σ 1

    def add(self, number: int, stream: Stream, generator: torch.Generator) -> None:
        """Forward, and then back one block at a time. The stream ends where it began."""
        entering = []
        for _ in stream.tower.blocks:
            entering.append(stream.hidden)
            stream.advance()
        with torch.enable_grad():
            stream.hidden = stream.hidden.detach().requires_grad_()
            result = functional.normalize(stream.finish().float(), dim=-1)
            (gradient,) = torch.autograd.grad(result, stream.hidden, _direction(result, stream, generator))
        for block in reversed(stream.tower.blocks):
            stream.hidden, stream.position = entering.pop().detach().requires_grad_(), stream.position - 1
            gradient = self._back(number, stream, block, gradient)
        stream.hidden = stream.hidden.detach()

    def _back(self, number: int, stream: Stream, block: Block, gradient: Tensor) -> Tensor:
        with torch.enable_grad(), Products(block.layers, tracked=True) as seen:
            leaving = stream.peek()
        products = [product for product, _ in seen.products.values()]
        gradient, *found = torch.autograd.grad(leaving, [stream.hidden, *products], gradient)
        by_layer = {layer: g[..., seen.products[layer][1]] for layer, g in zip(seen.products, found, strict=True)}
        with torch.autocast(gradient.device.type, enabled=False):
            for group in (group for group in groups_of(block) if group[0] in by_layer):
                x = stream.feed.counted(group[0], seen.inputs[group[0]]).float()
                deviations = (x - x.mean(0)).square_()
                places = places_of(stream.feed, group[0], seen.inputs[group[0]])
                for layer in group:
                    self._take(number, layer, stream.feed.counted(layer, by_layer[layer]).float(), deviations, places)
        return gradient

    def _take(self, number: int, layer: Layer, g: Tensor, deviations: Tensor, places: Tensor) -> None:
        (rows, columns), squares = layer.weight.shape, g.square()
        self.tokens[layer][number] = sizes = squares.sum(1)
        self.inputs[layer] = self.inputs.get(layer, 0) + sizes @ deviations
        known = _reaching(self.places.get(layer, g.new_zeros(2, 0)), places)
        self.places[layer] = known.index_add_(1, places, torch.stack([sizes, torch.ones_like(sizes)]))
        if rows > columns:
            self.outputs[layer] = self.outputs.get(layer, 0) + squares.sum(0)
        else:
            add_upper_gram(self.outputs.setdefault(layer, g.new_zeros(rows, rows)), g)

    def weights(self, group: Sequence[Layer], number: int, places: Tensor, power: float) -> Tensor:
        """Of a stream's tokens in a fit. Where no gradient was taken, a token has the mean ‖g‖² of its position."""
        sums, counts = _reaching(torch.stack([self.places[layer] for layer in group]).mean(0), places)
        typical = (sums.sum() / counts.sum()).clamp_min(1e-30)
        if number in self.tokens[group[0]]:
            sizes = torch.stack([self.tokens[layer][number] for layer in group]).mean(0)
        else:
            sizes = (sums / counts).where(counts > 0, typical)[places]
        return (sizes / typical + 1e-4) ** power

    def metric(self, layer: Layer, coupling: float) -> Spectrum | Tensor:
        """G, with a floor under its diagonal and the rest scaled by `coupling`; or the root of that diagonal.

        The floor is high for an MLP's channels: one that the calibration data leaves idle may matter on other data.
        """
        g = self.outputs[layer]
        sizes = g if g.ndim == 1 else g.diagonal()
        sizes = sizes + (1 if g.ndim == 1 else 0.1) * (float(sizes.mean()) or 1)
        if g.ndim == 1 or not coupling:
            return (sizes / sizes.mean()).sqrt()
        return Spectrum.of((coupling * mirrored(g)).diagonal_scatter(sizes) / sizes.mean())

    def arrays(self) -> Arrays:
        parts = {
            layer: own | {name: getattr(self, name)[layer] for name in ("outputs", "inputs", "places")}
            for layer, own in self.tokens.items()
        }
        return {f"{layer.name}/{key}": x.cpu().numpy() for layer, own in parts.items() for key, x in own.items()}

    @classmethod
    def of(cls, arrays: Arrays, layers: Sequence[Layer]) -> "Sensitivity":
        found, named = cls(), {layer.name: layer for layer in layers}
        for name, _, key in sorted(each.rpartition("/") for each in arrays):
            x = torch.from_numpy(arrays[f"{name}/{key}"]).to((layer := named[name]).weight.device)
            if key.isdigit():
                found.tokens[layer][int(key)] = x
            else:
                getattr(found, key)[layer] = x
        return found

    def saliency(self, layer: Layer) -> Tensor:
        """What removing each weight would cost, were nothing refitted."""
        g = self.outputs[layer]
        g = g if g.ndim == 1 else g.diagonal()
        return layer.weight.square() * g[:, None] * (self.inputs[layer] / g.sum().clamp_min(1e-30))


def _reaching(by_place: Tensor, places: Tensor) -> Tensor:
    return functional.pad(by_place, (0, max(int(places.max()) + 1 - by_place.shape[1], 0)))


def _direction(result: Tensor, stream: Stream, generator: torch.Generator) -> Tensor:
    """Drawn on the CPU, so that every device draws the same. A result for each token is read where it is used."""
    direction, feed = torch.randn(result.shape, generator=generator).to(result.device), stream.feed
    if feed.real is not None and result.shape[:-1] == feed.real.shape:
        direction *= (feed.real if feed.visual is None else feed.real & ~feed.visual)[..., None]
    return direction
