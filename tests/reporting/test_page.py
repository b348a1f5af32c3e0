"""index.html, driven in headless Chromium."""

import os
import shlex
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from kernelgold.machine.hardware import chip_name
from kernelgold.operator.layout import Layout
from kernelgold.reporting.page import HEAT_MAP_BUDGET, MOST_FILES
from kernelgold.reporting.summaries import write_summaries
from outcomes import FORMULA, MARKUP, STATUSES, every_outcome, row_from
from workspaces import TFA

# Without these Chromium calls home as it starts.
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture(scope="module")
def browser():
    if not (program := next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)):
        (pytest.fail if "CI" in os.environ else pytest.skip)("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*OFFLINE, "--disable-gpu"])


@pytest.fixture
def workspace(browser, tmp_path_factory):
    return every_outcome(tmp_path_factory.getbasetemp())


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a copy of the page, alone in its folder. A request or an error fails the test."""
    page, troubles, alone = browser.new_page(offline=True), [], tmp_path / "alone" / "index.html"
    page.on("request", lambda request: request.url == alone.as_uri() or troubles.append(request.url))
    page.on("console", lambda message: troubles.append(message.text))
    page.on("pageerror", troubles.append)

    def visit(results, fragment=""):
        alone.parent.mkdir()
        shutil.copyfile(results / "index.html", alone)
        page.goto(alone.as_uri() + fragment)
        return page

    yield visit
    page.close()
    assert troubles == []


@pytest.fixture
def page(visit, workspace):
    return visit(workspace / "results")


@pytest.fixture
def page_of(visit, tmp_path):
    def page_of(rows, fragment=""):
        write_summaries(rows, tmp_path)
        return visit(tmp_path, fragment)

    return page_of


def with_keys(keys):
    return f"tfa/case_float_H_8_S0_20_S1_{keys}"


def listed(page):
    return page.locator(".run").evaluate_all("rows => rows.map(row => row.dataset.run)")


def opened(page, kernel, target=TFA):
    row = f'[data-run="{target}/{kernel}"]'
    page.locator(f"{row} .opener").click()
    return page.locator(f"{row} + .opened")


def fact(details, term):
    return details.locator(f'dt:text-is("{term}") + dd')


def test_failures_come_first_and_every_run_names_its_device(page):
    statuses = page.locator(".run .badge").all_inner_texts()
    assert statuses == ["FAIL", "FAIL", "CRASH", "TIMEOUT", "BUILD_ERROR", *["PASS"] * 3, "UNSUPPORTED"]
    assert dict(zip(listed(page), statuses, strict=True)) == {"/".join(k): s for k, s in STATUSES.items()}
    devices = [f"cpu ({chip_name('cpu')})"] * 8 + [f"npu ({chip_name('npu')})"]
    assert page.locator(".run .device").all_text_contents() == devices
    assert page.title() == "kernelgold: 5 of 9 runs did not pass"
    expect(page.locator(".run", has_text="the program's own")).to_have_count(2)
    expect(page.locator(f'[data-run="{TFA}/own"]')).to_contain_text("the program's own")


def test_a_failure_opens_to_all_that_is_known_of_it(page, workspace):
    verdict, details = workspace.verdict(TFA, "wrong"), opened(page, "wrong")
    (output,) = verdict["outputs"]
    expect(details.locator("summary")).to_contain_text("32 of 160 elements are wrong")
    expect(details.locator("summary")).to_contain_text(f"{output['score']:,.0f} × the limit")
    expect(fact(details, "Diagnosis").first).to_contain_text("query rows 16–19")
    expect(fact(details, "Worst element")).to_have_text(output["worst"]["where"])
    expect(details.locator(".tests tbody tr")).to_have_count(len(output["tests"]))
    expect(details.locator(".failed")).to_have_count(sum(not test["passed"] for test in output["tests"]))
    expect(fact(details, "Vendor's rule")).to_have_text("FAIL")
    expect(fact(details, "Host")).to_have_text(verdict["environment"]["host"])
    assert (
        details.locator(".file img").evaluate("image => image.decode().then(() => image.naturalWidth)") > 400
    )


def test_the_commands_rerun_a_failure(page, workspace, tmp_path):
    details = opened(page, "wrong")
    replay, again = (
        shlex.split(fact(details, purpose).locator("code").inner_text())
        for purpose in ("Run it by hand", "Run the case again")
    )
    assert "32 of 160 elements are wrong" in workspace.call(*replay, status=1).output
    assert f"run {TFA} on wrong" in workspace.call(*again, "--dry-run", status=0).output
    expect(fact(opened(page, "narrow"), "Run it by hand")).to_have_count(0)


def test_logs_and_configs_stay_text(page):
    log = opened(page, "crashes").locator("pre").inner_text()
    assert log.splitlines() == [
        f"rank 0: {line}" for line in (MARKUP, FORMULA, "a red word", r"bytes \xff\xff end")
    ]
    expect(opened(page, "mute").locator(".reason")).to_contain_text(f"/<b>done;{FORMULA}/")
    expect(page.locator("main img, main b")).to_have_count(0)
    assert page.title() != "run"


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


def test_runs_without_the_figure_sort_last_both_ways(page):
    page.get_by_role("button", name="Score").click()
    assert listed(page)[:2] == [f"{TFA}/wrong", f"{TFA}/right"]
    page.get_by_role("button", name="Score").click()
    assert listed(page)[:2] == [f"{TFA}/right", f"{TFA}/wrong"]
    expect(page.locator("[aria-sort=ascending]")).to_have_text("Score")


def test_the_keyboard_is_enough(page):
    page.keyboard.press("/")
    page.keyboard.type("fail")
    for key in ["Tab"] * 10 + ["ArrowDown", "Enter"]:  # past two lists and seven headings
        page.keyboard.press(key)
    expect(page.locator(".opened")).to_contain_text("query rows 16–19")
    expect(page.locator(":focus")).to_have_attribute("aria-expanded", "true")
    page.keyboard.press("Space")
    expect(page.locator(".opened")).to_have_count(0)


def test_a_stale_run_shows_nothing_of_its_pass(page_of, workspace):
    page = page_of([row_from(workspace, "right", stale="run: the program changed")])
    assert page.locator(".badge").all_inner_texts() == ["1 STALE", "STALE"]
    assert page.title() == "kernelgold: 1 of 1 run did not pass"
    expect(opened(page, "right")).to_contain_text("the program changed; its last status was PASS, on cpu")
    expect(page.locator(".gauge, .good")).to_have_count(0)
    page.get_by_role("button", name="Plots").click()
    expect(page.locator(".point")).to_have_count(0)


def test_a_pass_by_the_vendors_rule_is_not_called_exact(page_of, workspace):
    (output,) = workspace.verdict(TFA, "wrong")["outputs"]
    accepted = output | {"state": "right", "problem": "", "score": None}
    page = page_of([row_from(workspace, "right", judge="vendor", outputs=[accepted])])
    opened(page, "right")
    expect(page.locator(".run")).to_contain_text("judge: vendor")
    expect(page.get_by_text("exact", exact=True)).to_have_count(0)


def centres(points):
    return points.evaluate_all(
        "all => all.map(point => point.getBBox()).map(box => [box.x + box.width / 2, box.y + box.height / 2])"
    )


def test_plots_place_each_run_and_mark_shared_times(page_of, workspace):
    timing = workspace.verdict(TFA, "right")["timing"]
    rows = [
        row_from(workspace, "right", with_keys(keys), timing=timing | {"rate": rate, "shared": rate == 4})
        for keys, rate in ((100, 1), (200, 2), (800, 4))
    ]
    page = page_of([*rows, row_from(workspace, "wrong")])
    assert listed(page)[3:] == [f"{with_keys(800)}/right"]
    assert [row.locator("abbr").count() for row in page.locator(".run").all()[1:]] == [0, 0, 2]
    page.get_by_role("button", name="Plots").click()
    page.locator("#plots select").select_option("s1")
    (x1, y1), (x2, y2), (x3, y3) = centres(page.locator(".speed .point"))
    assert x1 < x2 and (x3 - x2) / (x2 - x1) == pytest.approx(2, 0.01)
    assert y1 > y2 and (y3 - y2) / (y2 - y1) == pytest.approx(2, 0.01)
    assert centres(page.locator(".speed .hollow")) == [[x3, y3]]

    limit = float(page.locator("line.limit").get_attribute("y1"))
    assert [y > limit for _, y in centres(page.locator(".error .solid"))] == [True] * 3
    assert [y < limit for _, y in centres(page.locator(".error .cross"))] == [True]
    page.locator(".error .cross").click()
    expect(page.locator(".opened")).to_contain_text("query rows 16–19")


def test_a_family_without_a_measure_of_work_has_its_times_plotted(page_of, workspace):
    timing = workspace.verdict(TFA, "right")["timing"] | {"rate": None, "rate_unit": ""}
    page = page_of([row_from(workspace, "right", timing=timing)])
    page.get_by_role("button", name="Plots").click()
    expect(page.get_by_role("img", name="µs over elements of output").locator(".point")).to_have_count(1)


def test_of_5000_runs_one_page_is_in_the_document_and_all_can_be_reached(page_of, workspace):
    passing = row_from(workspace, "right")
    rows = [replace(passing, case=passing.case.replace(s1=keys)) for keys in range(1, 5000)]
    page = page_of([*rows, row_from(workspace, "wrong", with_keys(5000))], f"#{with_keys(4321)}/right")
    expect(page.get_by_role("status")).to_have_text("4,301–4,400 of 5,000")
    expect(page.locator(f'[data-run="{with_keys(4321)}/right"] + .opened')).to_be_in_viewport()
    assert page.locator("*").count() < 3000
    page.get_by_role("button", name="Next").click()
    assert listed(page) == [f"{with_keys(keys)}/right" for keys in range(4400, 4500)]
    page.get_by_role("searchbox").fill("S1_500")
    assert listed(page) == [f"{with_keys(5000)}/wrong", f"{with_keys(500)}/right"]


def test_heat_maps_keep_to_their_budget_and_every_run_gets_one_first(page_of, workspace, tmp_path):
    (output,) = workspace.verdict(TFA, "wrong")["outputs"]
    picture = (workspace / f"results/{TFA}/runs/wrong/{output['heat_map']}").read_bytes()
    files = [output | {"file": f"o_{rank}.bin", "heat_map": f"{rank}.png"} for rank in range(MOST_FILES + 2)]
    rows = [row_from(workspace, "wrong", with_keys(keys), outputs=files) for keys in range(1, 11)]
    for row in rows:
        (folder := Layout(tmp_path).run(row.case, row.kernel)).mkdir(parents=True)
        for file in files:
            (folder / file["heat_map"]).write_bytes(picture.ljust(HEAT_MAP_BUDGET // 20, b"\0"))
    page = page_of(rows)
    assert HEAT_MAP_BUDGET * 0.9 < (tmp_path / "index.html").stat().st_size < HEAT_MAP_BUDGET + 500_000
    details = opened(page, "wrong", with_keys(10))
    expect(details.locator(".file img")).to_have_count(1)
    expect(details).to_contain_text(f"not in this page: see results/{with_keys(10)}/runs/wrong/1.png")
    expect(details).to_contain_text("And 2 more files")


def test_a_page_without_runs_claims_no_pass(page_of):
    assert page_of([]).title() == "kernelgold: No run passed"
