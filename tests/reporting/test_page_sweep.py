"""A sweep on the results page: what its failures share, its grid, its fields and its heat maps."""

import os
import shlex

import pytest
from playwright.sync_api import expect

from pages import beyond_the_window, details_of, fact, listed, low_contrasts, opened, pasted, press
from workspaces import BIN, Workspace

pytestmark = pytest.mark.slow

OPERATOR = """import numpy as np, kernelgold as kg
def double(x): return x + x
def tail(x):
    y = x + x
    y[:, 16:] = 0
    return y
def rows(x):
    y = x + x
    y[3:4] += 1; y[40:41] += 1; y[77:78] += 1
    return y
FAMILY = kg.family_of(double, {"x": "rows width"}, {"y": "rows width"})
"""
CASE = "double/double_rows_100_width_17"


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    def function(name, **keys):
        return {"function": f"double.py:{name}", "arrays": "numpy", "guards": False} | keys

    kernels = {
        "tail": function("tail"),
        "rows": function("rows", only={"width": 17, "dtype": "float32"}),
        "fixed": function("double", only={"width": 17}, known_failures={"*width_17": "it raced"}),
    }
    cases = [{"rows": 100, "width": [8, 16, 17, 170], "dtype": ["float32", "float16"]}]
    config = {"operators": ["double.py"], "cases": {"double": cases}, "kernels": {"double": kernels}}
    workspace = Workspace(tmp_path_factory.mktemp("swept") / "workspace", config)
    workspace.write("double.py", OPERATOR)
    workspace.snakemake(status=1)
    return workspace


@pytest.fixture
def page(visit, swept):
    return visit(swept / "results")


def cells(page):
    return [" ".join(row.split()) for row in page.locator(".statuses tr").all_inner_texts()]


def test_the_rule_comes_first_and_leads_to_a_grid_over_its_field(page):
    expect(page.locator("#rules li")).to_have_text("double, tail: 4 with wrong values; they share width > 16")
    page.get_by_role("link", name="double, tail").click()
    expect(page.locator(".statuses")).to_be_visible()
    assert cells(page) == [
        "dtype float16 dtype float32",
        *(f"width {width} PASS PASS" for width in (8, 16)),
        *(f"width {width} FAIL FAIL" for width in (17, 170)),
    ]
    page.get_by_label("Kernel", exact=True).select_option("")
    page.get_by_label("Columns").select_option("kernel")
    page.reload()
    assert cells(page)[3] == "width 17 PASS 2 of 2 FAIL 1 of 2 FAIL 2 of 2"
    page.get_by_title("width=17 kernel=tail:").click()
    expect(page.locator(".run")).to_have_count(2)
    assert listed(page) == [f"{CASE}/tail", f"{CASE}+dtype-float16/tail"]


@pytest.mark.parametrize(
    "words, found",
    [("width=17", 2), ("float32", 4), ("Width > 16", 4), ("width=8,170 dtype!=float32", 2), ("seed=0", 8)],
)
def test_fields_are_searched_also_where_the_name_lacks_them(page, words, found):
    page.get_by_role("searchbox").fill(f"kernel=tail {words}")
    expect(page.locator(".run")).to_have_count(found)


def test_fields_are_columns_that_sort_as_numbers(page):
    page.get_by_label("Kernel", exact=True).select_option("tail")
    assert page.locator("#table th").all_inner_texts()[2:5] == ["width", "dtype", "Kernel"]
    for _ in range(2):
        press(page, "width")
    page.get_by_text("Fields to show").click()
    page.get_by_role("checkbox", name="inputs").check()
    page.reload()
    assert page.locator("[data-field=width]").all_inner_texts()[::2] == ["170", "17", "16", "8"]
    assert set(page.locator("[data-field=inputs]").all_inner_texts()) == {"normal"}
    page.get_by_role("searchbox").fill("widht=17")
    expect(page.get_by_role("alert")).to_contain_text("No case has a field widht. The fields are rows, width")


def test_wrong_rows_are_listed_and_the_heat_map_tells_what_is_under_the_pointer(page, swept):
    assert "only rows 3, 40, 77\n" in swept.report(CASE)
    details = opened(page, "rows", CASE)
    expect(fact(details, "Diagnosis").first).to_have_text("only rows 3, 40, 77")
    image = details.locator("img")
    scale = image.evaluate("image => image.decode().then(() => image.width / image.naturalWidth)")
    for row, error in ((40, r"row 40, column 5: "), (42, "row 42, column 5: well within the limit")):
        image.hover(position={"x": (84 + 480 * 5.5 / 17) * scale, "y": (44 + 3.2 * (row + 0.5)) * scale})
        expect(details.locator("figcaption")).to_contain_text(error)
        assert ("within" in details.locator("figcaption").inner_text()) == (row == 42)


def test_a_link_to_a_case_shows_its_runs_and_a_run_s_link_can_be_copied(visit, swept):
    page = visit(swept / "results", f"#{CASE}")
    assert sorted(listed(page)) == [f"{CASE}/{kernel}" for kernel in ("fixed", "rows", "tail")]
    expect(page.get_by_role("alert")).to_have_count(0)
    details_of(page, "rows", CASE).get_by_role("button", name="Copy link to this run").click()
    expect(details_of(page, "rows", CASE)).to_contain_text("Copied")
    press(page, "Grid")
    assert pasted(page) == f"{page.url.partition('#')[0]}#{CASE}/rows"
    press(page, "Copy link")
    expect(page.locator("nav")).to_contain_text("Copied")
    assert pasted(page).endswith("view=grid")


def test_a_known_failure_that_passes_is_pointed_out(page):
    page.get_by_role("link", name="1 known failure passed").click()
    expect(page.locator(".run")).to_contain_text("a known failure that no longer fails")
    expect(opened(page, "fixed", CASE)).to_contain_text("remove or narrow the entry '*width_17'")


def test_every_view_is_readable_in_light_and_dark_and_on_a_phone(page):
    opened(page, "rows", CASE)
    for scheme, width in (("light", 1280), ("dark", 390)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 800})
        for view in ("Runs", "Grid", "Speed", "Plots"):
            press(page, view)
            assert low_contrasts(page) == beyond_the_window(page) == [], (scheme, view)


def test_a_run_s_command_reruns_that_kernel_alone(page, swept):
    swept.env["PATH"] = f"{BIN}:{os.environ['PATH']}"
    command = fact(opened(page, "rows", CASE), "Run it again").locator("code").inner_text()
    steps = swept.call(*shlex.split(command), status=1).steps
    assert steps == {f"{step} {CASE} on rows" for step in ("run", "check")}
