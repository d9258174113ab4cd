"""Table 13, which is in neither paper, on tiny models."""

from pathlib import Path

import pytest
import tiny_chat
import torch
from test_engine import pairs, weights_after  # noqa: F401

import vlmprune
from vlmprune.core.budget import Budget
from vlmprune.models.chat_base import ChatBase
from vlmprune.runner import cells


def test_a_tower_that_stays_dense_encodes_each_image_once_and_changes_nothing(tmp_path, monkeypatch):
    model, encode, seen = tiny_chat.llava(tmp_path / "llava"), ChatBase._encode, []
    monkeypatch.setattr(ChatBase, "_encode", lambda self, each: seen.extend(each.seeds) or encode(self, each))
    options = {"model": model, "methods": ["sparsegpt", "tether"], "limit": 3, "device": "cpu"}
    kept = vlmprune.run_table(13, **options).rows
    assert len(seen) == len(set(seen)) == 3 + 3 * 4
    assert {row.metric for row in kept if row.task == "weights"} == {"zeros_language"}
    page = Path("runs/tables/table13.md").read_text()
    assert "Only the language tower is pruned" in page and "Reported" not in page and "the paper's" not in page
    monkeypatch.setattr(cells, "Chat", type("NoChat", (), {}))
    afresh = vlmprune.run_table(13, out="afresh", **options).rows
    assert len(seen) > 3 * 15
    assert [row.value for row in kept] == pytest.approx([row.value for row in afresh], abs=2e-3)


def test_varied_data_changes_a_baseline_and_never_the_next_cell(clip, pairs, tmp_path):  # noqa: F811
    plain, varied, again = (
        weights_after(clip, "porta", Budget(0.5), pairs, tmp_path / "cache", changes)
        for changes in ({}, {"kind": "varied"}, {})
    )
    assert torch.equal(plain, again) and 0.5 < ((plain == 0) == (varied == 0)).double().mean() < 1


def test_tether_can_read_the_first_pairs_alone(clip, pairs):  # noqa: F811
    some, first = (
        weights_after(clip, "tether", Budget(0.5), p, None, c) for p, c in ((pairs, {"pairs": 4}), (pairs[:4], {}))
    )
    assert torch.equal(some, first)
