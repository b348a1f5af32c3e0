"""The results page's comparison of kernels, and its plots."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from kernelgold.operator.names import parse_case
from kernelgold.operator.plain_family import family_of
from outcomes import row_from
from pages import centres, details_of, listed, press, with_keys
from sweeps import TALL, WIDE, swept_workspace
from workspaces import TFA


@pytest.fixture
def swept(visit, tmp_path_factory):
    return visit(swept_workspace(tmp_path_factory.getbasetemp()).restored() / "results", "#?view=speed")


def ranking(place, target):
    """Each row's words."""
    rows = place.locator(f'[data-case="{target.split("/")[1]}"] tr').all_inner_texts()
    return [" ".join(row.replace("†", "").replace("fastest", " fastest").split()) for row in rows]


def timed(workspace, kernel, us, chip="A", **changes):
    timing = workspace.verdict(TFA, "right")["timing"] | {"kernel_us": us, "shared": kernel == "shared"}
    device = {"kind": "cpu", "chip": chip, "cards": []}
    return replace(row_from(workspace, "right", timing=timing, device=device, **changes), kernel=kernel)


def test_each_shape_has_its_ratios_to_the_baseline_that_the_reader_picks(swept):
    assert ranking(swept, TALL) == [
        "mine+block-16 fastest 2.00× 50.0 µs",
        "mine+block-32 1.25× 80.0 µs",
        "plain 1.00× 100 µs",
        "mine+block-64 FAIL",
    ]
    swept.get_by_label("Baseline").select_option("mine+block-16")
    swept.reload()
    assert ranking(swept, WIDE) == [
        "mine+block-32 fastest 8.00× 100 µs",
        "plain 2.00× 400 µs",
        "mine+block-16 1.00× 800 µs",
        "mine+block-64 FAIL",
    ]
    swept.get_by_role("link", name="mine+block-64").first.click()
    expect(details_of(swept, "mine+block-64", WIDE)).to_be_in_viewport()
    winners = swept.locator(".run:has(.tag)").evaluate_all("rows => rows.map(row => row.dataset.run)")
    assert winners == [f"{WIDE}/mine+block-32", f"{TALL}/mine+block-16"]
    swept.go_back()
    expect(swept.get_by_label("Baseline")).to_have_value("mine+block-16")


def test_no_filter_and_no_plot_suggests_another_winner(swept):
    swept.get_by_label("Kernel", exact=True).select_option("plain")
    assert ranking(swept, TALL) == ["mine+block-16 fastest 2.00× 50.0 µs", "plain 1.00× 100 µs"]
    swept.get_by_label("Kernel", exact=True).select_option("")
    press(swept, "Plots")
    points = (swept.locator(".speed a", has_text=target.split("/")[1]) for target in (TALL, WIDE))
    places = [{dot.get_attribute("cx") for dot in own.locator(".point").all()} for own in points]
    assert len(places[0]) == len(places[1]) == 1 and places[0] != places[1]
    expect(swept.locator(".trend")).to_have_count(0)
    expect(swept.locator("#plots select").first.locator("option")).to_have_text(["every case"])


def test_chips_are_ranked_apart_and_what_cannot_win_is_named(page_of, workspace):
    rows = [timed(workspace, "shared", 10), timed(workspace, "slow", 40), timed(workspace, "other", 1, "B")]
    rows += [
        timed(workspace, "old", 1, stale="run: it changed"),
        timed(workspace, "vague", 1, status="INCONCLUSIVE"),
    ]
    page = page_of([*rows, timed(workspace, "slow", 5, target=with_keys(7))], "#?view=speed")
    first, second = (page.locator("article", has_text=f"tfa on cpu ({chip})") for chip in "AB")
    first.get_by_label("Baseline").select_option("shared")
    assert ranking(first, TFA) == [
        "shared fastest 1.00× 10.0 µs",
        "slow 0.250× 40.0 µs",
        "old STALE",
        "vague INCONCLUSIVE",
    ]
    assert ranking(second, TFA) == ["other fastest 1.00× 1.00 µs", "old STALE"]
    expect(page.locator("#speed tr:has(abbr)")).to_contain_text("shared")
    assert ranking(first, with_keys(7)) == ["slow fastest – 5.00 µs"]
    expect(first).to_contain_text("No ratios: shared has no right, timed run here.")


def test_a_long_sweep_shows_its_best_and_its_baseline_until_all_are_asked_for(page_of, workspace):
    rows = [timed(workspace, f"mine+block-{us}", us) for us in range(1, 30)]
    page = page_of([*rows, timed(workspace, "plain", 60)], "#?view=speed")
    shown = ranking(page, TFA)
    assert (
        len(shown) < 10 and shown[0] == "mine+block-1 fastest 60.0× 1.00 µs" and shown[-1].startswith("plain")
    )
    press(page, "Show all 30 kernels")
    assert len(ranking(page, TFA)) == 30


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
    page.locator("#plots select").first.select_option("s1")
    (x1, y1), (x2, y2), (x3, y3) = centres(page.locator(".speed .point"))
    assert x1 < x2 and (x3 - x2) / (x2 - x1) == pytest.approx(2, 0.01)
    assert y1 > y2 and (y3 - y2) / (y2 - y1) == pytest.approx(2, 0.01)
    assert centres(page.locator(".speed .hollow")) == [[x3, y3]]

    limit = float(page.locator("line.limit").get_attribute("y1"))
    assert [y > limit for _, y in centres(page.locator(".error .solid"))] == [True] * 3
    assert [y < limit for _, y in centres(page.locator(".error .cross"))] == [True]
    page.locator(".error .cross").click()
    expect(page.locator(".opened")).to_contain_text("query rows 16–19")


def test_a_plot_over_a_field_has_only_cases_that_differ_in_it_alone(page_of, workspace):
    def scale(x, gain=0.5):
        return gain * x

    family, row = family_of(scale, {"x": "rows"}, {"y": "rows"}), row_from(workspace, "right")
    names = [f"scale_rows_8+gain-{gain}" for gain in (-1.5, 0, 3)] + [
        "scale_rows_4",
        "scale_rows_4+gain-1e-06",
    ]
    page = page_of([replace(row, case=parse_case(family, name)) for name in names], "#?view=plots")
    page.locator("#plots select").first.select_option("gain")
    expect(page.locator(".slice")).to_have_text(["rows 8", "rows 4"])
    (x1, _), (x2, _), (x3, _) = sorted(centres(page.locator(".speed").first.locator(".point")))
    assert (x3 - x2) / (x2 - x1) == pytest.approx(2, 0.01)
    page.locator("#plots select").nth(1).select_option("rows 4")
    page.reload()
    expect(page.locator(".speed .point")).to_have_count(2)
    expect(page.locator(".speed svg")).to_contain_text("1e-6")


def test_many_kernels_have_their_own_colours_and_can_be_chosen(page_of, workspace):
    page = page_of([timed(workspace, f"k{index}", 1) for index in range(20)], "#?view=plots")
    points = page.locator(".speed .point")
    assert len(set(points.evaluate_all("all => all.map(point => getComputedStyle(point).stroke)"))) == 20
    for name in ("None", "k3 on cpu (A)", "k11 on cpu (A)"):
        press(page, name)
    page.reload()
    expect(page.locator(".speed a")).to_contain_text(["k3 on", "k11 on"])
    expect(points).to_have_count(2)


def test_wide_ranges_get_a_logarithmic_axis_room_for_their_ratios_and_a_mark_if_clipped(page_of, workspace):
    rows = [timed(workspace, name, us) for name, us in (("a", 1), ("b", 300), ("c", 90_000))]
    for row in rows:
        row.verdict["timing"] |= {"rate": None}
    rows[0].verdict["outputs"][0]["score"] = 1e-9
    page = page_of(rows, "#?view=speed")
    assert ranking(page, TFA)[2] == "c 1.11e-5× 90,000 µs"
    assert page.locator(".ratio").evaluate_all("all => all.every(td => td.scrollWidth <= td.clientWidth)")
    press(page, "Plots")
    expect(page.locator(".error a:has(.clipped)")).to_contain_text("score 1.00e-9")
    for scale, ratio in (("", 1), ("linear", 300)):
        page.get_by_label("speed axis").select_option(scale)
        (_, a), (_, b), (_, c) = centres(page.locator(".speed .point"))
        assert (c - b) / (b - a) == pytest.approx(ratio, 0.02)


def test_a_family_without_a_measure_of_work_has_its_times_plotted(page_of, workspace):
    timing = workspace.verdict(TFA, "right")["timing"] | {"rate": None, "rate_unit": ""}
    page = page_of([row_from(workspace, "right", timing=timing)])
    page.get_by_role("button", name="Plots").click()
    expect(page.get_by_role("img", name="µs over cases, smallest first").locator(".point")).to_have_count(1)
