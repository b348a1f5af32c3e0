"""An opened run on the results page."""

import json
import os
import shlex

import pytest
from playwright.sync_api import expect

from faults import HEADS, every_fault
from kernelgold.operator.layout import Layout
from kernelgold.reporting.page import HEAT_MAP_BUDGET, MOST_FILES
from outcomes import FORMULA, MARKUP, row_from
from pages import beyond_the_window, details_of, fact, low_contrasts, opened, pasted, press, with_keys
from small import ZEROS
from workspaces import BIN, COPY_TFA, TFA, Workspace, cases

pytestmark = pytest.mark.slow


@pytest.fixture
def faults(tmp_path_factory):
    return every_fault(tmp_path_factory.getbasetemp())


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
    assert details.locator("img").evaluate("image => image.decode().then(() => image.naturalWidth)") > 400


def test_the_diagnosis_and_the_next_step_come_before_the_statistics(page):
    details = opened(page, "wrong")
    parts = (fact(details, "Diagnosis").first, details.locator(".commands"), details.locator(".tests"))
    diagnosis, commands, tests = (part.bounding_box()["y"] for part in parts)
    assert diagnosis < commands < tests
    expect(parts[1]).to_be_in_viewport()
    expect(details.locator(".tests caption")).to_contain_text("z is an element's error")


def test_a_diagnosis_that_offers_a_setting_makes_it_the_next_step(page_of, workspace):
    (output,) = workspace.verdict(TFA, "wrong")["outputs"]
    pattern = "noise of a lower precision than declared: `rounding: {p: bfloat16}` would accept it"
    details = opened(
        page_of([row_from(workspace, "wrong", outputs=[output | {"patterns": [pattern]}])]), "wrong"
    )
    expect(fact(details, "Diagnosis").locator("code")).to_have_text("rounding: {p: bfloat16}")
    expect(details).to_contain_text("add the diagnosis's setting")


def test_guards_axes_resolution_and_each_status_are_explained(visit, faults):
    page = visit(faults / "results")
    spoils, one_head, lenient, known, right = (
        opened(page, kernel, HEADS) for kernel in ("spoils", "one_head", "lenient", "known", "right")
    )
    expect(spoils.locator(".reason")).to_contain_text("the kernel changed its input x: 1 element, at batch 0")
    expect(spoils).to_contain_text("Its output files are right. A guard found this")
    expect(fact(spoils, "Guards")).to_contain_text("inputs, second_call; none covers what it returned: y")
    expect(fact(one_head, "Diagnosis")).to_have_text("only head 2")
    expect(one_head.locator(".failed", has_text="head RMS")).to_contain_text("in head 2")
    expect(lenient.locator(".diagnosis")).to_contain_text("the output times 0.5 would also pass")
    expect(lenient.locator(".diagnosis")).to_contain_text("does not count as a pass")
    expect(known.locator(".reason")).to_contain_text("head 2 races")
    expect(known.locator(".diagnosis")).to_contain_text("remove the entry from known_failures")
    expect(fact(known, "Diagnosis")).to_have_text("only head 2")
    percent = float(fact(right, "Resolution").inner_text().split("scale of ")[1].split("%")[0])
    assert percent / 100 == pytest.approx(faults.verdict(HEADS, "right")["outputs"][0]["resolution"], 0.1)


def test_all_statuses_are_readable(visit, faults):
    page = visit(faults / "results", f"#{HEADS}/known")
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert low_contrasts(page) == []


def test_a_failed_setup_shows_its_log(page):
    details = opened(page, "unbuilt")
    expect(details.locator("pre")).to_contain_text(FORMULA)
    expect(details).not_to_contain_text("results/build")


def test_a_name_never_wraps_inside_a_number(page_of, workspace):
    page = page_of([row_from(workspace, "right", "tfa/case_float_H_128_S0_1234567_S1_7654321+seed-1234567")])
    for width in range(300, 500, 7):
        page.set_viewport_size({"width": width, "height": 600})
        pieces = page.locator(".opener").evaluate(
            """opener => [...opener.childNodes].filter(node => /\\d/.test(node.data ?? "")).map(node => {
                const range = document.createRange();
                range.setStart(node, node.data.search(/\\d/));
                range.setEnd(node, node.length);
                return range.getClientRects().length;
            })"""
        )
        assert set(pieces) == {1}, width


def test_every_tripped_guard_shows_and_so_does_a_capture(page_of, workspace):
    guards = {"on": ["bounds", "inputs"], "returned": [], "tripped": ["it writes past o", "it spoils q"]}
    target = f"{TFA}+capture-layer3"
    page = page_of([row_from(workspace, "wrong", target, guards=guards, reason="it writes past o")])
    details = opened(page, "wrong", target)
    expect(details.locator(".reason")).to_have_text("it writes past o")
    expect(fact(details, "Guard")).to_have_text("it spoils q")
    expect(fact(details, "Output")).to_have_text("o_out.bin: 32 of 160 elements are wrong")
    expect(fact(details, "Inputs")).to_have_text("from the capture layer3")
    expect(details).not_to_contain_text("files are right")


def test_a_crash_opens_to_its_cause_and_log_in_a_narrow_window(page):
    page.set_viewport_size({"width": 500, "height": 700})
    opener = page.locator(f'[data-run="{TFA}/crashes"] .opener')
    for _ in range(40):
        if not opener.evaluate("node => node === document.activeElement"):
            page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    details = details_of(page, "crashes")
    expect(details.locator(".reason")).to_contain_text("Segmentation fault")
    for part in (".reason", "pre"):
        expect(details.locator(part)).to_be_in_viewport(ratio=0.99)


def test_nothing_is_cut_off_at_any_width(visit, faults):
    page = visit(faults / "results", f"#{HEADS}/one_head")
    expect(page.locator(".opened img")).to_be_visible()
    for view in ("Runs", "Speed", "Plots"):
        for width in (390, 500, 800, 1060, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            press(page, view)
            assert beyond_the_window(page) == [], (view, width)


def test_logs_and_configs_stay_text(page):
    log = opened(page, "crashes").locator("pre").inner_text()
    assert log.splitlines() == [
        f"rank 0: {line}" for line in (MARKUP, FORMULA, "a red word", r"bytes \xff\xff end")
    ]
    expect(opened(page, "mute").locator(".reason")).to_contain_text(f"/<b>done;{FORMULA}/")
    expect(page.locator("main img, main b")).to_have_count(0)
    assert page.title() != "run"


@pytest.mark.parametrize(
    ("kernel", "line", "fatal", "after"),
    [
        ("crashes", "rank 1: step {}", "rank 1: the ring is full", "rank 0: waiting {}"),
        ("unbuilt", "a.cpp:{}: warning: unused", "a.cpp:40: error: no ring", "a.cpp:{}: note: here"),
    ],
)
def test_the_log_opens_at_its_fatal_line(page_of, workspace, kernel, line, fatal, after):
    log = [*map(line.format, range(24)), fatal, *map(after.format, range(24))]
    box = opened(page_of([row_from(workspace, kernel, log=log)]), kernel).locator("pre")
    box.scroll_into_view_if_needed()
    expect(box.get_by_text(fatal)).to_be_in_viewport(ratio=0.99)
    expect(box.get_by_text(log[0], exact=True)).not_to_be_in_viewport()


def test_an_empty_log_is_mentioned_with_the_folder_of_the_repeat_that_failed(visit, tmp_path):
    workspace = Workspace(tmp_path / "workspace")
    once = shlex.quote(str(tmp_path / "once"))
    command = workspace.script("mute", f"[ -e {once} ] && kill -SEGV $$; touch {once}; {COPY_TFA}")
    workspace.config = {"cases": cases(TFA), "kernels": {"tfa": {"mute": {"command": command, "repeat": 2}}}}
    workspace.save()
    workspace.snakemake(status=1)
    sentence = opened(visit(workspace / "results"), "mute").locator("p", has_text="The log is empty")
    folder = sentence.locator("code").inner_text()
    assert folder.endswith("/logs.2/") and (workspace / folder / "rank_0.log").read_text() == ""


def test_the_path_to_the_logs_leads_to_them(page, workspace):
    folder = opened(page, "crashes").locator("p", has_text="full log").locator("code").inner_text()
    assert FORMULA.encode() in (workspace / folder / "rank_0.log").read_bytes()
    expect(fact(opened(page, "narrow"), "Run it by hand")).to_have_count(0)


def test_the_copied_commands_run(visit, tmp_path):
    workspace, target = Workspace(tmp_path / "workspace"), "tfa/case_float_H_2_S0_1_S1_1+lean"
    kernel = {"command": workspace.script("zeros", ZEROS), "tuning": {"block": [16]}}
    workspace.write(
        "my config.yaml", json.dumps({"cases": cases(target), "kernels": {"tfa": {"mine": kernel}}})
    )
    workspace.env["PATH"] = f"{BIN}:{os.environ['PATH']}"
    workspace.snakemake("all", "--configfile", "my config.yaml", status=1)
    page = visit(workspace / "results", f"#{target}/mine+block-16")

    def copied_and_run(purpose, status):
        command = fact(details_of(page, "mine+block-16", target), purpose)
        command.get_by_role("button").click()
        expect(command).to_contain_text("Copied")
        return workspace.call("sh", "-c", pasted(page), status=status)

    assert "2 of 2 elements are wrong" in copied_and_run("Run it by hand", 1).output
    assert f"run {target} on mine+block-16" in copied_and_run("Run it again", 1).steps
    assert "results/tfa/case_float_H_1_S0_1_S1_1/" in copied_and_run("Find the smallest failure", 0).output


def test_copy_works_without_the_clipboard_api_and_says_when_it_cannot(page):
    page.evaluate("Object.defineProperty(navigator, 'clipboard', { value: undefined })")  # as over plain http
    command = fact(opened(page, "wrong"), "Run it by hand")
    command.get_by_role("button").click()
    expect(command).to_contain_text("Copied")
    assert pasted(page) == f"results/{TFA}/runs/wrong/replay.sh"
    page.evaluate("() => { document.execCommand = () => false }")
    command.get_by_role("button").click()
    expect(command).to_contain_text("Not copied. Press Ctrl+C")
    assert page.evaluate("getSelection().toString()") == f"results/{TFA}/runs/wrong/replay.sh"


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
    expect(details.locator("img")).to_have_count(1)
    expect(details).to_contain_text(f"not in this page: see results/{with_keys(10)}/runs/wrong/1.png")
    expect(details).to_contain_text("And 2 more files")
