"""How long Chromium takes to open the results page with 5,000 runs, and to draw each view."""

import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from benchmarks.harness import tiny_workspace
from benchmarks.kernels import Row
from benchmarks.processes import cost_of
from kernelgold.families.tfa import FAMILY
from kernelgold.operator.names import parse_case
from kernelgold.reporting import rows
from kernelgold.reporting.summaries import write_summaries

CASE = "case_float_H_8_S0_20_S1_128"


def _written(folder: Path) -> Path:
    """Five kernels on 1,000 cases, all with one real verdict. One kernel's is marked FAIL on half of them."""
    cost_of("snakemake", f"results/tfa/{CASE}/report.txt", cwd=tiny_workspace(folder, 50))
    verdict = json.loads((folder / f"results/tfa/{CASE}/runs/mine/verdict.json").read_text())
    case, failed = parse_case(FAMILY, CASE), verdict | {"status": "FAIL"}
    sweep = [
        rows.Row(
            case.replace(s0=s0, s1=s1), kernel, "cpu", failed if kernel == "a" and s1 > 20 else verdict, None
        )
        for s0 in range(1, 26)
        for s1 in range(1, 41)
        for kernel in "abcde"
    ]
    write_summaries(sweep, folder / "sweep")
    return folder / "sweep/index.html"


def measure() -> Iterator[Row]:
    if not (find_spec("playwright") and (chromium := shutil.which("chromium"))):
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        import_module("playwright.sync_api").sync_playwright() as own,
    ):
        file = _written(Path(folder))
        browser = own.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        for view, part in (("runs", ".run"), ("grid", ".statuses"), ("speed", ".case"), ("plots", ".point")):
            times = []
            for _ in range(3):
                page, start = browser.new_page(offline=True), time.perf_counter()
                page.goto(f"{file.as_uri()}#?view={view}")
                page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
                times.append(time.perf_counter() - start)
                assert page.locator(part).count()
                page.close()
            measured = f"{median(times):.2f} s for {file.stat().st_size / 1e6:.0f} MB"
            yield f"open 5,000 runs at {view}", measured, "2 s", median(times) <= 2
