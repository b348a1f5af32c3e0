"""The summaries of a workspace: one row for each case and kernel."""

import csv
import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from kernelgold.operator.layout import Layout
from kernelgold.reporting.rows import Row
from kernelgold.system.digests import Digests, digest
from kernelgold.system.errors import say
from kernelgold.system.files import read_json, remove, write_json, write_whole
from kernelgold.system.paths import PASSED, STATE, SUMMARIES

_FORMAT = 1
# By which ours are known when their record has gone.
_BEGINNINGS = {
    "summary.csv": rb"family,case,kernel,device,status,chip,judge,",
    "junit.xml": rb'.*\n<testsuites name="kernelgold"',
    "index.html": rb"(?s).*<title>kernelgold",
    PASSED.name: rb"family +kernel +device",
}


def _sources(rows: Sequence[Row], layout: Layout, digests: Digests) -> str:
    """A digest of all that the summaries are made from, this code included."""
    heat_maps = [
        digests.of(layout.run(row.case, row.kernel) / output["heat_map"])
        for row in rows
        for output in (row.current["outputs"] if row.current else ())
        if output["heat_map"]
    ]
    facts = [(str(row.case), row.case.values, row.kernel, row.device, row.stale, row.verdict) for row in rows]
    return digest(facts, heat_maps, sorted(digests.under(Path(__file__).parent, []).values()))


def _contents(rows: Sequence[Row], layout: Layout, options: Sequence[str]) -> dict[str, str]:
    from kernelgold.reporting.junit import junit_xml
    from kernelgold.reporting.page import index_html
    from kernelgold.reporting.table import summary_csv

    return dict(
        zip(SUMMARIES, (summary_csv(rows), junit_xml(rows), index_html(rows, layout, options)), strict=True)
    )


def write_summaries(rows: Sequence[Row], results: Path, options: Sequence[str] = ()) -> bool:
    """Unless those on disk already say the same.

    `options` are the words that the page's commands need in order to use this invocation's config.
    Returns whether they were written.
    """
    layout, digests, record = Layout(results), Digests(), results / STATE.name / "summaries.json"
    sources = digest(_sources(rows, layout, digests), options)

    def state() -> dict[str, object]:
        return {"format": _FORMAT, "sources": sources} | {
            name: digests.of(results / name) for name in SUMMARIES
        }

    if read_json(record, _FORMAT) == state():
        return False
    set_aside_foreign(results)
    remove(record)
    for name, text in _contents(rows, layout, options).items():
        write_whole(results / name, text)
    digests = Digests()  # a file that is replaced within one tick of the clock may keep its signature
    write_json(record, state())
    return True


def set_aside_foreign(results: Path) -> None:
    """Keep a file under one of our names that is not as we wrote it, before it is replaced or removed."""
    record, digests = read_json(results / STATE.name / "summaries.json", _FORMAT) or {}, Digests()
    for name, beginning in _BEGINNINGS.items():
        if not (path := results / name).is_file():
            continue
        with path.open("rb") as file:
            is_ours = (
                digests.of(path) == record[name] if name in record else re.match(beginning, file.read(2000))
            )
        if not is_ours:
            names = (path.with_stem(f"{path.stem}.kept-{number}") for number in count(1))
            path.rename(kept := next(name for name in names if not name.exists()))
            say(f"kernelgold: {path} is not as kernelgold wrote it, and is kept as {kept}")


def remove_summaries(results: Path) -> None:
    set_aside_foreign(results)
    for name in SUMMARIES:
        remove(results / name)


def vouched_for(results: Path) -> set[tuple[str, str]]:
    """The cases and kernels to which the summaries give another status than STALE."""
    try:
        with (results / SUMMARIES[0]).open(encoding="utf-8", newline="") as file:
            rows = [row for row in csv.DictReader(file) if row["status"] != "STALE"]
        return {(f"{row['family']}/{row['case']}", row["kernel"]) for row in rows}
    except (OSError, ValueError, KeyError, csv.Error):
        return set()
