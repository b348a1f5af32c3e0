"""The heading of index.html, its table and its filters, driven in headless Chromium."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from faults import HEADS, every_fault
from helpers import case_of
from kernelgold.machine.hardware import chip_name
from kernelgold.reporting.rows import Row
from outcomes import STATUSES, row_from
from pages import centres, details_of, fact, kernels_listed, listed, opened, press, with_keys
from tasks import ttk_task
from workspaces import DISPATCH, TFA, Workspace


def test_failures_come_first_and_every_run_names_its_device(page):
    statuses = page.locator(".run .badge").all_inner_texts()
    assert statuses == ["FAIL", "FAIL", "CRASH", "TIMEOUT", "BUILD_ERROR", *["PASS"] * 3, "UNSUPPORTED"]
    assert dict(zip(listed(page), statuses, strict=True)) == {"/".join(k): s for k, s in STATUSES.items()}
    devices = [f"cpu ({chip_name('cpu')})"] * 8 + [f"npu ({chip_name('npu')})"]
    assert page.locator(".run .device").all_text_contents() == devices
    assert page.title() == "kernelgold: 5 of 9 runs did not pass"
    expect(page.locator(".run", has_text="the program's own")).to_have_count(2)
    expect(page.locator(f'[data-run="{TFA}/own"]')).to_contain_text("the program's own")


def test_the_heading_accounts_for_every_run(page):
    expect(page.locator("#others")).to_have_text("The others: 3 passed; 1 unsupported, so not run.")
    expect(page.locator("#devices")).to_contain_text("3 of 8 passed on cpu")
    expect(page.locator("#devices")).not_to_contain_text("npu")


def test_the_heading_of_a_success_explains_the_runs_that_did_not_pass(page_of, workspace):
    rows = [row_from(workspace, kernel) for kernel in ("right", "narrow")]
    before = datetime.now(UTC).replace(microsecond=0)
    page = page_of([*rows, row_from(workspace, "wrong", status="KNOWN_FAILURE")])
    assert page.title() == "kernelgold: 1 of 3 runs passed"
    expect(page.locator("#others")).to_have_text(
        "The others: 1 unsupported, so not run; 1 failed as known_failures expects."
    )
    date = datetime.fromisoformat(page.locator("time").get_attribute("datetime"))
    assert before <= date <= datetime.now(UTC)
    expect(page.locator("time")).to_contain_text(f"{date.astimezone():%Y, %H:%M}")


def test_filters_combine(page):
    page.get_by_role("button", name="2 FAIL").click()
    page.get_by_role("button", name="3 PASS").click()
    assert len(listed(page)) == 5
    page.get_by_label("Family").select_option("tfa")
    assert len(listed(page)) == 4
    page.get_by_role("searchbox").fill("ELEMENTS 160")
    assert listed(page) == [f"{TFA}/wrong"]
    page.get_by_label("Kernel", exact=True).select_option("right")
    expect(page.get_by_role("status")).to_have_text("No run matches")


def test_a_status_counts_the_runs_that_the_other_filters_leave(page):
    def counts():
        return [text for text in page.locator("#statuses .badge").all_inner_texts() if text[0] != "0"]

    page.get_by_label("Family").select_option("dispatch")
    assert counts() == ["1 PASS"]
    page.get_by_label("Family").select_option("tfa")
    page.get_by_role("searchbox").fill("rank 0")
    press(page, "1 CRASH")
    assert (counts(), kernels_listed(page)) == (["1 FAIL", "1 CRASH", "1 TIMEOUT"], ["crashes"])


def test_runs_without_the_figure_sort_last_both_ways(page):
    page.get_by_role("button", name="Score").click()
    assert listed(page)[:2] == [f"{TFA}/wrong", f"{TFA}/right"]
    page.get_by_role("button", name="Score").click()
    assert listed(page)[:2] == [f"{TFA}/right", f"{TFA}/wrong"]
    expect(page.locator("[aria-sort=ascending]")).to_have_text("Score")


def test_a_failure_without_a_score_is_the_worst_in_the_table_and_in_the_plot(visit, tmp_path_factory):
    page = visit(every_fault(tmp_path_factory.getbasetemp()) / "results")
    press(page, "Score")
    assert kernels_listed(page) == ["nan", "spoils", "known", "one_head", "right", "lenient"]
    expect(page.locator(f'[data-run="{HEADS}/nan"]')).to_contain_text("NaN or inf")
    expect(page.locator(f'[data-run="{HEADS}/spoils"] .gauge')).to_have_count(0)
    press(page, "Plots")
    expect(page.locator(".error h3")).to_have_text("Score")
    heights = sorted(y for _, y in centres(page.locator(".error .point")))
    assert len(heights) == 6 and heights[0] == heights[1] < heights[2]
    page.locator(".error a", has_text="NaN or inf").click()
    expect(page.locator(f'[data-run="{HEADS}/nan"] + .opened')).to_be_visible()


def test_a_failed_exact_comparison_sorts_above_every_pass(page_of, workspace):
    verdict = workspace.verdict(DISPATCH, "right")
    first, *others = verdict["outputs"]
    failed = [test | {"value": 3, "passed": False} for test in first["tests"][-1:]]
    outputs = [first | {"state": "wrong", "problem": "3 are wrong", "tests": failed}, *others]
    wrong = Row(case_of(DISPATCH), "wrong", "cpu", verdict | {"status": "FAIL", "outputs": outputs}, None)
    page = page_of([row_from(workspace, "right"), wrong], "#?sort=-score")
    assert kernels_listed(page) == ["wrong", "right"]
    expect(page.locator(".run").first).to_contain_text("not exact")
    press(page, "Plots")
    expect(page.locator("article", has_text="dispatch").locator(".error .cross")).to_have_count(1)


def test_rates_sort_within_their_unit(page_of, workspace):
    timing = workspace.verdict(TFA, "right")["timing"]
    rates = {"a": (1, "GB/s"), "b": (2, "TFLOP/s"), "c": (3, "GB/s"), "d": (4, "TFLOP/s")}
    page = page_of(
        [
            replace(
                row_from(workspace, "right", timing=timing | {"rate": rate, "rate_unit": unit}), kernel=name
            )
            for name, (rate, unit) in rates.items()
        ]
    )
    press(page, "Rate")
    assert kernels_listed(page) == list("cadb")
    press(page, "Rate")
    assert kernels_listed(page) == list("acbd")


def test_the_keyboard_is_enough(page):
    page.keyboard.press("/")
    page.keyboard.type("fail")
    for key in ["Tab"] * 12 + ["ArrowDown", "Enter"]:  # past four controls and seven headings
        page.keyboard.press(key)
    expect(page.locator(".opened")).to_contain_text("query rows 16–19")
    expect(page.locator(":focus")).to_have_attribute("aria-expanded", "true")
    page.keyboard.press("Space")
    expect(page.locator(".opened")).to_have_count(0)


def test_the_arrows_and_enter_lead_from_a_search_to_its_runs(page):
    page.keyboard.press("/")
    page.keyboard.type("fail")
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".opened")).to_contain_text("query rows 16–19")
    for key in ("Enter", "ArrowUp", "ArrowUp"):
        page.keyboard.press(key)
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.get_by_role("searchbox").fill("crash")
    page.keyboard.press("Enter")
    expect(page.locator(".opened")).to_contain_text("Segmentation fault")


def test_a_stale_run_shows_nothing_of_its_pass(page_of, workspace):
    page = page_of([row_from(workspace, "right", stale="run: the program changed")])
    assert page.locator(".badge").all_inner_texts() == ["1 STALE", "STALE"]
    assert page.title() == "kernelgold: 1 of 1 run did not pass"
    expect(opened(page, "right")).to_contain_text("the program changed; its last status was PASS, on cpu")
    expect(page.locator(".gauge, .good")).to_have_count(0)
    press(page, "Speed")
    expect(page.locator("#speed")).to_have_text("No run here both passed and reported its kernel's time.")
    page.get_by_role("button", name="Plots").click()
    expect(page.locator(".point")).to_have_count(0)


def test_a_pass_by_the_vendors_rule_is_not_called_exact(page_of, workspace):
    (output,) = workspace.verdict(TFA, "wrong")["outputs"]
    accepted = output | {"state": "right", "problem": "", "score": None}
    page = page_of([row_from(workspace, "right", judge="vendor", outputs=[accepted])])
    opened(page, "right")
    expect(page.locator(".run")).to_contain_text("judge: vendor")
    expect(page.get_by_text("exact", exact=True)).to_have_count(0)


def test_of_5000_runs_one_page_is_in_the_document_and_all_can_be_reached(page_of, workspace):
    passing = row_from(workspace, "right")
    rows = [replace(passing, case=passing.case.replace(s1=keys)) for keys in range(1, 5000)]
    page = page_of([*rows, row_from(workspace, "wrong", with_keys(5000))], f"#{with_keys(4321)}/right")
    expect(page.get_by_role("status")).to_have_text("4,301–4,400 of 5,000")
    expect(page.locator(f'[data-run="{with_keys(4321)}/right"] + .opened')).to_be_in_viewport()
    assert page.locator("*").count() < 3000
    page.get_by_role("button", name="Next").click()
    assert listed(page) == [f"{with_keys(keys)}/right" for keys in range(4400, 4500)]
    page.reload()
    expect(page.get_by_role("status")).to_have_text("4,401–4,500 of 5,000")
    press(page, "Speed")
    shown = page.locator(".case").count()
    page.get_by_role("button", name="More cases").click()
    assert page.locator(".case").count() == 2 * shown < 100
    press(page, "Grid")
    assert page.locator(".statuses a").count() < 50
    page.locator(".statuses .FAIL").click()
    expect(details_of(page, "wrong", with_keys(5000))).to_be_visible()
    page.get_by_role("searchbox").fill("S1_500")
    assert listed(page) == [f"{with_keys(5000)}/wrong", f"{with_keys(500)}/right"]


def test_a_page_without_runs_claims_no_pass(page_of):
    assert page_of([]).title() == "kernelgold: No run passed"


@pytest.mark.slow
def test_a_suite_is_summed_up_and_a_search_is_a_run(visit, tmp_path):
    kernels = {"mine": {"function": "mine.py"}}
    config = {
        "operators": ["op/tests/assets/golden.py"],
        "search": {"op": {"trials": 1}},
        "kernels": {"op": kernels},
    }
    workspace = Workspace(tmp_path / "workspace", config)
    ttk_task(workspace / "op", "def op(x, **kwargs): return x * x")
    workspace.write("mine.py", "def op(x): return x * x * 1.0001")
    workspace.snakemake(status=1)
    page = visit(workspace / "results")
    expect(page.locator("#sums")).to_contain_text(
        "0 of 1 task (0%) pass; 1 of 1 task (100%) pass by the suite"
    )
    assert sorted(listed(page)) == ["op/case_t1/mine", "op/search/mine/mine"]
    page.locator('[data-run="op/case_t1/mine"]').click()
    expect(page.locator("main")).to_contain_text("TTK's rule")
    press(page, "Suites")
    expect(page.locator("#suites")).to_contain_text("with FAIL here and PASS by the suite's rule: op")
    expect(page.locator(".tasks tbody tr > *")).to_have_text(["op", "FAIL", "PASSdisagrees", "0 of 1", ""])
    press(page, "Searches")
    expect(fact(page.locator("#searches"), "trials")).to_contain_text("1 drawn with seed 0")
    page.locator("#searches").get_by_role("link", name="case_t1").click()
    expect(details_of(page, "mine", "op/case_t1")).to_be_visible()
