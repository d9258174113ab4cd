"""Which mode goes next: cost-aware selection (CAS), random exploration (RE) and historical information (HI)."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field

CHANCES = 2  # a mode that is stuck so many times is retired


@dataclass
class Scheduler:
    modes: Sequence[str]  # a tie goes to the first
    opening: str  # the first stage's
    rho: float = 0.2  # the chance of exploring; 0 turns RE off
    tau: float = 5
    lambda_0: float = 0.4  # the weight of the old cost of a mode that runs twice in a row; 0 turns HI off
    i_max: int = 5
    stages: int = 0
    costs: dict[str, float] = field(default_factory=dict)  # R, of the modes that have saved something
    stamps: dict[str, int] = field(default_factory=dict)  # the stage in which each last did
    failures: list[str] = field(default_factory=list)

    def record(self, mode: str, score_lost: float, gmacs_saved: float, stuck: bool = False) -> None:
        """Token counts drift as the weights train. A mode is `stuck` if its own step saved nothing."""
        self.stages += 1
        self.failures += [mode] * stuck
        if gmacs_saved <= 0:
            if mode in self.costs:
                self.costs[mode] *= 0.5 if self.costs[mode] < 0 else 1.5
            return
        r = score_lost / (gmacs_saved + 1e-8)
        weight = max(self.lambda_0 * (1 - (self.idle(mode) - 1) / self.i_max), 0)
        self.costs[mode] = weight * self.costs.get(mode, r) + (1 - weight) * r
        self.stamps[mode] = self.stages

    def idle(self, mode: str) -> int:
        """I."""
        return self.stages - self.stamps.get(mode, 0)

    @property
    def live(self) -> list[str]:
        return [mode for mode in self.modes if self.failures.count(mode) < CHANCES]

    def exploration(self) -> dict[str, float]:
        """softmax(I / τ)."""
        longest = max(map(self.idle, self.live))
        weights = {mode: math.exp((self.idle(mode) - longest) / self.tau) for mode in self.live}
        return {mode: weight / sum(weights.values()) for mode, weight in weights.items()}

    def choose(self, dice: random.Random) -> tuple[str, bool]:
        """The next mode, and whether it was drawn."""
        if not self.stages and self.opening in self.modes:
            return self.opening, False
        if dice.random() < self.rho:
            chances = self.exploration()
            return dice.choices(list(chances), list(chances.values()))[0], True
        return min(self.live, key=lambda mode: self.costs.get(mode, 0)), False
