"""Differences and their intervals, the page in a browser, and the verdicts."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from test_report import NASTY, changed, committed

from vlmprune.core.claims import read_claims
from vlmprune.core.definitions import find_dataset
from vlmprune.core.files import resource
from vlmprune.core.grid import all_parts, find_grid
from vlmprune.core.records import read_rows
from vlmprune.core.results import WEIGHTS, merge_results, results_file
from vlmprune.eval.metrics import percent
from vlmprune.report import leaderboard
from vlmprune.report.board import all_boards, boards
from vlmprune.report.reported import reported_rows
from vlmprune.report.standing import Entrant, difference
from vlmprune.report.verdicts import verdicts_page

ROW = committed("demo")[0]
BROWSERS = [os.environ.get("VLMPRUNE_CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]


def entrant(*seeds):
    """Each seed has its metrics, by task and name."""
    names = ("value", "ci_low", "ci_high", "n", "outcomes", "credits")

    def row(key, metric):
        return ROW.model_copy(update=dict(zip(names, vars(metric).values(), strict=True), task=key[0], metric=key[1]))

    return Entrant({seed: {key: row(key, m) for key, m in metrics.items()} for seed, metrics in enumerate(seeds)})


@pytest.mark.parametrize("whole", [True, False])
def test_a_difference_has_the_interval_of_a_paired_test(whole):
    dice, key = np.random.default_rng(0), ("t", "accuracy")
    skill = dice.random(1000)
    one, other = (skill + dice.normal(shift, 0.1, 1000) for shift in (0.02, 0))
    one, other = (each > 0.4 if whole else each.clip(0, 1).round(1) for each in (one, other))
    gap = difference(entrant({key: percent(one)}), entrant({key: percent(other)}), {key: 1})
    assert (gap.low, gap.high) == pytest.approx(
        stats.ttest_rel(100.0 * one, 100.0 * other).confidence_interval(), abs=0.03
    )


@pytest.mark.parametrize("kind", ["clusters", "f1", "seeds"])
def test_equal_methods_are_rarely_told_apart(kind):
    """The interval is to miss the true difference, zero, in 5% of the draws or somewhat fewer."""
    dice, images, key = (
        np.random.default_rng(1),
        np.repeat(np.arange(60), 5),
        ("t", "f1" if kind == "f1" else "accuracy"),
    )

    def metrics(truth):
        hits = dice.normal(0.6 + dice.normal(0, 0.3) * (kind == "seeds"), 1, 60)[images] + dice.normal(0, 1, 300) > 0
        found = {"accuracy": percent(hits, clusters=images), "yes": percent(hits == truth, clusters=images)}
        if kind == "f1":
            said = hits == truth
            found["f1"] = type(found["yes"])(200 * (said & truth).sum() / (said.sum() + truth.sum()), 0, 100, 300)
        return {("t", name): metric for name, metric in found.items()}

    signs = []
    for _ in range(400):
        truth = dice.random(300) < 0.5
        pair = (entrant(*(metrics(truth) for _ in range(3 if kind == "seeds" else 1))) for _ in range(2))
        signs.append(difference(*pair, {key: 1}).sign)
    assert 0.005 <= np.mean(np.abs(signs)) <= 0.08


def test_equal_outcomes_on_few_items_prove_no_equality():
    same = entrant({("t", "top1"): percent(np.ones(20, bool))})
    assert difference(same, same, {("t", "top1"): 1}).high > 5


def test_ties_are_mutual_and_scores_are_the_tables():
    found = all_boards(resource())
    for board in found:
        ties = {place.rank: place.ties for place in board.places.values() if place.rank}
        assert all(rank in ties[other] for rank in ties for other in ties[rank])
        assert all(place.method_class for place in board.places.values() if place.method != "dense")
    scores = {place.label: round(place.score.value, 1) for place in found[0].places.values()}
    page = resource("tables", "table1.md").read_text()
    assert all(
        f"| {score:.1f} " in next(x for x in page.split("small profile")[2].splitlines() if f"| {label} " in x)
        for label, score in scores.items()
    )


@pytest.fixture
def page():
    if not (browser := next(filter(None, map(shutil.which, BROWSERS)), None)):
        pytest.skip("Chromium is not installed; VLMPRUNE_CHROMIUM may name it")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=browser).new_context(offline=True).new_page()


def test_the_page_sorts_filters_and_plots_offline(page):
    name = f'{NASTY}</script><img src=x onerror="document.title=1">'
    rows = [row for row in committed("small") if not row.source]
    rows += changed([row for row in rows if row.method == "wanda"], method=name, source=f"{name}.yaml")
    Path("board.html").write_text(leaderboard.html_page([*boards(find_grid(1), rows, []), *all_boards(resource())[3:]]))
    assert r"\<script\>" in leaderboard.markdown_page(boards(find_grid(1), rows, []))
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url.endswith("board.html") or faults.append(request.url))
    page.goto(Path("board.html").resolve().as_uri())

    def methods():
        return page.locator("td.name").all_text_contents()

    assert methods()[:2] == ["Dense", "SparseGPT"] and name in methods() and page.title() == "vlmprune leaderboard"
    page.get_by_role("button", name="Fidelity").click()
    page.get_by_role("button", name="Fidelity").click()
    assert methods()[:2] == ["PORTA", "Magnitude"]
    page.select_option("#class", "weight update")
    updates = {(r.method, r.ratio) for r in rows if (r.method_class, r.budget_kind) == ("weight update", "sparsity")}
    assert methods() == ["SparseGPT"] and page.locator("circle").count() == len(updates)
    page.select_option("#class", "")
    page.fill("#search", "wAnDa")
    assert page.text_content("#command") == "vlmprune table 1 --profile small --methods wanda --ratios 0.4"
    page.fill("#search", "")
    page.set_viewport_size({"width": 375, "height": 700})
    for index in range(page.locator("#group option").count()):
        page.select_option("#group", index=index)
        assert page.locator("circle").count() and page.evaluate("document.documentElement.scrollWidth") <= 375
        assert "NaN" not in page.inner_html("#plot")
    assert faults == []


def test_every_reported_number_is_a_claim():
    cells = [row for _, grid in all_parts() if grid.kind != "calibration" for _, row in reported_rows(grid)]
    for file, paper in read_claims().papers.items():
        said = " ".join(f"{each.says} {each.stated}" for each in paper.statements)
        for row in read_rows(resource("results", "reported", file)):
            setting = row["paper_table"] == "setup" or row["metric"] in ("calibration_samples", "calibration_pairs")
            assert setting or row in cells or row["value"] in said, row


def line_with(page, *texts):
    return next(line for line in page.splitlines() if all(text in line for text in texts))


def test_verdicts_fill_in_from_a_run_at_the_papers_scale():
    assert "not run" in line_with(resource("tables", "verdicts.md").read_text(), "21.5%", "follows (21.49)")
    grid, rows = find_grid(1), []
    printed = {
        (label, title): float(row["value"]) for (label, ratio, title), row in reported_rows(grid) if ratio == 0.65
    }
    titles = {(column.task, column.metric): column.title for column in grid.columns}
    theirs = {"wanda": "Wanda", "porta-released": "PORTA", "porta": "Wanda"}  # so the formula is no better than Wanda
    for row in committed("small"):
        if row.ratio == 0.6 and row.method in theirs and row.task != WEIGHTS:
            value = printed.get((theirs[row.method], titles.get((row.task, row.metric))), row.value)
            scale = {
                "n": find_dataset(row.task).splits["test"].rows,
                "model": grid.profile("paper").model,
                "outcomes": "",
            }
            scale |= {"value": value, "ci_low": value - 0.5, "ci_high": value + 0.5, "ratio": 0.65, "achieved": 0.65}
            rows += changed([row], profile="paper", protocol="published", **scale)
    merge_results(results_file(Path("whole"), "paper", 1), rows)
    page = verdicts_page(Path("whole"))
    assert "formula: differs (0.00); code: reproduced (21.49)" in line_with(page, "21.5%")
    assert "not run" in line_with(page, "12.6%")
    assert "formula: differs (28.86); code: reproduced (62.29)" in line_with(page, "65%", "| 62.29")
    assert "formula: reproduced (27.30)" in line_with(page, "65%", "| 28.14")  # within the tolerance of 1.5
    merge_results(results_file(Path("part"), "paper", 1), changed(rows, n=100))
    assert "not run" in line_with(verdicts_page(Path("part")), "21.5%")
