"""What the results page keeps in its address."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from outcomes import row_from
from pages import details_of, kernels_listed, listed, opened, press, with_keys
from workspaces import TFA


def test_a_reload_keeps_the_filters_the_sort_and_the_open_run(page_of, workspace):
    rows = [
        row_from(workspace, kernel, with_keys(n)) for kernel in ("right", "wrong") for n in range(100, 160)
    ]
    page = page_of(rows)
    press(page, "60 PASS")
    page.get_by_label("Family").select_option("tfa")
    page.get_by_role("searchbox").fill("cpu S1_1")
    for _ in range(2):
        press(page, "Case")
    details, before = opened(page, "right", with_keys(110)), listed(page)
    page.reload()
    expect(details).to_be_in_viewport()
    assert listed(page) == before == [f"{with_keys(n)}/right" for n in range(159, 99, -1)]
    expect(page.get_by_role("searchbox")).to_have_value("cpu S1_1")
    expect(page.get_by_label("Family")).to_have_value("tfa")


def test_a_filter_that_hides_the_open_run_survives_a_reload(page):
    opened(page, "wrong")
    page.get_by_label("Kernel", exact=True).select_option("hangs")
    page.reload()
    assert kernels_listed(page) == ["hangs"]


def test_back_from_a_point_returns_to_the_plot_where_it_was(page):
    page.set_viewport_size({"width": 500, "height": 500})
    page.get_by_role("searchbox").fill("cpu")
    press(page, "Plots")
    cross = page.locator(".error .cross")
    for _ in range(2):
        cross.click()
        expect(details_of(page, "wrong")).to_be_in_viewport()
        page.go_back()
        expect(cross).to_be_in_viewport()
    page.reload()
    expect(cross).to_be_visible()
    expect(page.get_by_role("searchbox")).to_have_value("cpu")
    page.go_back()
    expect(page.locator("#table")).to_be_visible()


@pytest.mark.parametrize("plus", ["+", "%2B"])
def test_a_link_opens_its_run_whatever_the_filters_hide(page_of, workspace, plus):
    variant = replace(row_from(workspace, "wrong", f"{TFA}+causal"), kernel="mine+block-16")
    page = page_of([variant, row_from(workspace, "right")], f"#{TFA}{plus}causal/mine{plus}block-16")
    details = details_of(page, "mine+block-16", f"{TFA}+causal")
    expect(details).to_be_in_viewport()
    assert page.url.endswith(f"index.html#{TFA}+causal/mine+block-16")
    page.evaluate(f"location.hash = '?kernel=mine{plus}block-16'")
    expect(page.locator(".run")).to_have_count(1)
    assert kernels_listed(page) == ["mine+block-16"]
    page.evaluate(f"location.hash = '{TFA}/right?status=FAIL'")
    expect(details_of(page, "right")).to_be_in_viewport()


def test_a_link_to_an_absent_run_says_so(visit, workspace):
    page = visit(workspace / "results", f"#{TFA}/<b>gone%")
    expect(page.get_by_role("alert")).to_contain_text(f"This page has no run {TFA}/")
    expect(page.locator("main b")).to_have_count(0)
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("gone%")
    page.get_by_role("searchbox").fill("hangs")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_an_address_from_another_page_does_no_harm(visit, workspace):
    page = visit(workspace / "results", "#?view=constructor&sort=x&page=99&status=STALE&&=")
    assert len(listed(page)) == 9
    expect(page.get_by_role("alert")).to_contain_text(
        "No run has the status STALE, so that filter is left out"
    )
    page.evaluate("location.hash = '?status=fail,FAILED'")
    expect(page.get_by_role("alert")).to_contain_text("There is no status FAILED")
    assert len(listed(page)) == 2
    page.evaluate("location.hash = '?kernel=gone'")
    expect(page.get_by_role("status")).to_have_text("No run matches")
    expect(page.get_by_label("Kernel", exact=True)).to_have_value("gone")
