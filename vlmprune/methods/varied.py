"""A control for tether: any one-shot method, calibrated on the pairs and on tether's varied copies of them."""

from typing import Any

from vlmprune.core.budget import Budget
from vlmprune.core.digest import digest, digest_source
from vlmprune.methods.tether.step import Tether
from vlmprune.methods.tether.variety import varied_feeds
from vlmprune.pruning.context import Context
from vlmprune.pruning.oneshot import OneShot


class Varied(OneShot):
    def describe(self) -> dict[str, Any]:
        return {"kind": "varied"} | super().describe()

    @property
    def code(self) -> str:
        return digest(super().code, digest_source("methods"))

    def apply(self, context: Context, budget: Budget) -> None:
        feeds = varied_feeds(context, Tether.model_fields["images"].default, images=True)
        super().apply(context.fed(feeds, self.code), budget)
