"""Headless Chromium, for the tests of index.html."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from kernelgold.reporting.summaries import write_summaries
from outcomes import every_outcome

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
def workspace(tmp_path_factory):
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
