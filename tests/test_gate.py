"""The gate's quick parts. `tests/faults` proves it whole, on faults put into a copy of the project."""

import shutil
from pathlib import Path

import pytest
from test_report import changed, committed

from vlmprune.core.files import resource
from vlmprune.core.recipe import builtin_recipes
from vlmprune.core.results import merge_results
from vlmprune.gate import ledger
from vlmprune.gate.files import broken_rows
from vlmprune.gate.pins import Group, drift, read_pins

TABLE = "results/v1/demo/table1.csv"


@pytest.fixture
def copy():
    for name in ("results/reported", "results/v1/demo"):
        shutil.copytree(resource(name), name, ignore=shutil.ignore_patterns("table[2-9]*", "table1[0-9]*"))
    ledger.accept(Path())
    return Path()


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new, 1))


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("results/reported/comp.csv", ",76.08,", ",76.80,", ["method CoMP", "ratio 0.85", "is 76.80, but 76.08"]),
        (TABLE, ",fidelity,1.0,", ",fidelity,0.99,", ["method dense", "task cifar10", "is 0.99, but 1.0"]),
        (TABLE, ",standard,", ",published,", ["row 1", "another column"]),
        ("results/reported/claims.yaml", "gain: 0.5", "gain: 5", ["claims.yaml"]),
    ],
)
def test_an_edit_is_named_with_both_values_until_accepted(copy, name, old, new, words):
    edit(name, old, new)
    (change,) = ledger.changes(copy)
    assert all(word in change for word in words)
    ledger.accept(copy)
    assert not list(ledger.changes(copy))


def test_lost_rows_are_noticed_and_line_ends_are_not(copy):
    lines = Path(TABLE).read_text().splitlines()
    Path(TABLE).write_text("\n".join(lines[:-2]), newline="\r\n")
    assert list(ledger.changes(copy)) == [f"{TABLE}: 2 accepted rows are gone"]


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (",top1,90.0,", ",top1,95.0,", "its value is 95.0, but its items give 90.0"),
        (",top1,90.0,", ",top1,ninety,", "value"),
        (",top1,90.0,", ",top1,90,0,", "columns"),
        ("\n1,demo,", "\n2,demo,", "belongs to Table 2"),
        (",wanda,", ",mine,", "neither built in nor in contributed/"),
        (",top5,", ",top1,", "repeated"),
    ],
)
def test_a_row_that_breaks_the_schema_is_named(copy, old, new, fault):
    assert not list(broken_rows(copy))
    edit(TABLE, old, new)
    assert any(fault in line and "row" in line for line in broken_rows(copy))


def test_a_submitted_score_needs_its_items(copy):
    Path("contributed").mkdir()
    Path("contributed/mine.py").touch()
    path, wanda = Path("results/v1/small/table1.csv"), [row for row in committed("small") if row.method == "wanda"]
    merge_results(path, wanda)
    merge_results(path, mine := changed(wanda, method="Mine", source="contributed/mine.py:Mine"))
    assert not list(broken_rows(copy))
    merge_results(path, changed([row for row in mine if row.metric == "top1"][:1], value=99, outcomes=""))
    merge_results(path, changed([row for row in mine if row.metric == "mean_recall"][:1], value=12))
    lacking, derived = broken_rows(copy)
    assert "lacks its items" in lacking and "mean_recall): its value is 12" in derived


def test_drift_names_the_worst_reading():
    group = Group(table=1, trains=False, limit=1, changes={}, tolerances={"zeros": 0.01})
    pins = {"wanda": {"zeros": [0.5, 0.5]}}
    assert not list(drift("wanda", group, {"zeros": {"a": 0.505, "b": 0.5}}, pins))
    (fault,) = drift("wanda", group, {"zeros": {"a": 0.52, "b": 0.4}}, pins)
    assert fault.startswith("wanda: zeros of b is 0.4, but 0.5 ± 0.01")
    for fresh in ({"zeros": {"a": float("nan"), "b": 0.5}}, {"zeros": {"a": 0.5}}, {}):
        assert list(drift("wanda", group, fresh, pins))
    assert list(drift("new", group, {}, pins))


def test_every_method_is_pinned():
    assert {name.partition(" on ")[0] for name in read_pins(resource())} >= set(builtin_recipes())
