"""What a model costs to use, as a mean over some examples."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any

from PIL import Image

from vlmprune.core.budget import Budget
from vlmprune.data.calibration import Calibration
from vlmprune.models.base import Adapter, Tower
from vlmprune.models.chat import Chat
from vlmprune.models.encoders import Encoders
from vlmprune.models.encoding import Flow
from vlmprune.models.learner import Learner
from vlmprune.models.sight import Sight
from vlmprune.models.structure import Units
from vlmprune.models.tokens import TokenPolicy
from vlmprune.pruning.counter import count_macs, counting
from vlmprune.pruning.training.data import as_example

TRACED_BATCHES = 4
Account = dict[str, Any]


def meets(removed: float, ratio: float) -> bool:
    return Budget(ratio, flops=True).is_met(removed)


def budgeted(account: Account) -> float:
    """The MACs of which a budget is a share."""
    return account["prefill_macs" if "prefill_macs" in account else "model_macs"]


class Meter(ABC):
    """Measures the model as it is at the time, always on the same examples."""

    model: Learner
    counted: str  # in words
    count: int  # of the examples
    dense: float  # the MACs at `start`

    @staticmethod
    def of(model: Adapter, pairs: Calibration, batch_size: int) -> "Meter":
        if isinstance(model, Chat):
            return ChatMeter(model, pairs)
        assert isinstance(model, Encoders)
        return EncoderMeter(model, pairs, batch_size)

    @abstractmethod
    def macs(self) -> float:
        """Those that a budget limits."""

    @abstractmethod
    def account(self) -> Account:
        """All its costs."""

    @abstractmethod
    def by_sublayer(self, units: Sequence[Units]) -> tuple[float, list[float]]:
        """`macs`, and the part of each from the start of its first matrix to the end of its last."""

    def start(self) -> Account:
        """The costs as they are, of which `removed` is a share from now on."""
        account = self.account()
        self.dense = budgeted(account)
        return account

    def removed(self, policy: TokenPolicy) -> float:
        """The share of the MACs, under this policy, which the model follows from now on."""
        self.model.follow(policy)
        return 1 - self.macs() / self.dense


@contextmanager
def tokens_by_layer(tower: Tower) -> Iterator[list[list[int]]]:
    """Collects how many tokens enter each block, pass after pass."""

    def note(lengths: list[int], _: object, args: tuple[Any, ...]) -> None:
        lengths.append((args[0].hidden if isinstance(args[0], Flow) else args[0]).shape[1])

    layers: list[list[int]] = [[] for _ in tower.blocks]
    with ExitStack() as hooks:
        for block, lengths in zip(tower.blocks, layers, strict=True):
            hooks.enter_context(block.module.register_forward_pre_hook(partial(note, lengths)))
        yield layers


@contextmanager
def _spending(units: Sequence[Units], so_far: Callable[[], int]) -> Iterator[dict[Units, int]]:
    """A policy may run a first matrix by itself, so only the latest start counts."""
    spent: dict[Units, int] = defaultdict(int)
    starts: dict[Units, int] = {}

    def begin(each: Units, *_: object) -> None:
        starts[each] = so_far()

    def end(each: Units, *_: object) -> None:
        spent[each] += so_far() - starts[each]

    with ExitStack() as hooks:
        for each in units:
            hooks.enter_context(each.inputs[0].register_forward_pre_hook(partial(begin, each)))
            hooks.enter_context(each.output.register_forward_hook(partial(end, each)))
        yield spent


class EncoderMeter(Meter):
    """A whole use of the model, in batches of the size at which it is scored."""

    model: Encoders
    counted = "the MACs"

    def __init__(self, model: Encoders, pairs: Calibration, batch_size: int) -> None:
        assert pairs.texts is not None
        asked = model.habits.data != "captions"
        examples = [
            as_example(item if asked and item.questions else replace(item, captions=(text,), questions=()), model)
            for item, text in zip(pairs.items, pairs.texts, strict=True)
        ]
        self.batches = [examples[start : start + batch_size] for start in range(0, len(examples), batch_size)]
        self.model, self.count = model, len(examples)

    def macs(self) -> float:
        return count_macs(self.infer)[0] / self.count

    def by_sublayer(self, units: Sequence[Units]) -> tuple[float, list[float]]:
        with counting() as so_far, _spending(units, so_far) as spent:
            self.infer()
            return so_far() / self.count, [spent[each] / self.count for each in units]

    def account(self) -> Account:
        model = self.model
        with ExitStack() as hooks:
            towers = {name: hooks.enter_context(tokens_by_layer(model.towers[name])) for name in model.encoders}
            macs = self.macs()
        batches = self.batches[:TRACED_BATCHES] if model.policy.thins else [self.batches[0][:1]]  # else all cost alike
        with model.precision():
            traced = sum(count_macs(partial(model.traced_pass, model.normalised(b)), norms=True)[0] for b in batches)
        return {
            "model_macs": macs,
            "paper_macs": traced / sum(map(len, batches)),
            "parameters": model.parameter_count,
            "tokens_by_tower": {name: [round(fmean(n), 1) for n in layers] for name, layers in towers.items()},
        }

    def infer(self) -> None:
        with self.model.precision():
            for batch in self.batches:
                self.model.infer(batch)


@dataclass(frozen=True)
class Prefill:
    """What the language tower spends on one whole prompt, the choice of tokens included."""

    macs: int
    tokens: list[int]  # that each layer reads
    macs_before: int  # of merging and projecting the image's tokens, which count with the vision tower


def prefill_cost(model: Chat, sight: Sight, question: str) -> Prefill:
    with model.precision(), tokens_by_layer(model.towers["language"]) as layers:
        before, prompt = count_macs(lambda: model.prompt(sight, question))
        macs, _ = count_macs(lambda: model.image_rows().read([prompt]))
    return Prefill(macs, [tokens for (tokens,) in layers], before)


class ChatMeter(Meter):
    """The prefill of one prompt at a time. An image is encoded once for each size that it is shown at."""

    model: Chat
    counted = "the prefill's MACs on these prompts"

    def __init__(self, model: Chat, pairs: Calibration) -> None:
        assert pairs.texts is not None
        self.model, self.prompts = model, list(zip(pairs.images(model.image_size), pairs.texts, strict=True))
        self._seen: dict[object, tuple[int, Sight]] = {}
        self.count = len(pairs)

    def macs(self) -> float:
        return self.by_sublayer([])[0]

    def by_sublayer(self, units: Sequence[Units]) -> tuple[float, list[float]]:
        with self.model.precision():
            prompts = [self.model.prompt(self._sight(image)[1], question) for image, question in self.prompts]
            with counting() as so_far, _spending(units, so_far) as spent:
                for prompt in prompts:
                    self.model.image_rows().read([prompt])
                return so_far() / self.count, [spent[each] / self.count for each in units]

    def image_share(self) -> float:
        """Of a prompt's tokens."""
        prompts = (self.model.prompt(self._sight(image)[1], question) for image, question in self.prompts)
        return fmean(float(prompt.visual.float().mean()) for prompt in prompts)

    def _sight(self, image: Image.Image) -> tuple[int, Sight]:
        """With the vision tower's MACs."""
        policy = self.model.policy
        if (key := (id(image), policy.area, policy.looks)) not in self._seen:
            pictures = self.model.pictures([image])
            if (size := (id(image), len(pictures.tokens[0]), policy.looks, "tokens")) not in self._seen:
                with self.model.precision():
                    self._seen[size] = count_macs(lambda: self.model.see(pictures)[0])
            self._seen[key] = self._seen[size]
        return self._seen[key]

    def account(self) -> Account:
        """`model_macs` includes the vision tower, and ends with the state that gives the reply's first token."""
        prefills, totals = [], []
        for image, question in self.prompts:
            vision, sight = self._sight(image)
            prefills.append(prefill_cost(self.model, sight, question))
            totals.append(vision + prefills[-1].macs_before + prefills[-1].macs)
        layers = zip(*(prefill.tokens for prefill in prefills), strict=True)
        return {
            "prefill_macs": fmean(prefill.macs for prefill in prefills),
            "model_macs": fmean(totals),
            "parameters": self.model.parameter_count,
            "tokens_by_layer": [round(fmean(tokens), 1) for tokens in layers],
        }
