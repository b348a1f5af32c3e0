"""The summaries of a workspace: one row for each case and kernel."""

import csv
from collections.abc import Sequence
from pathlib import Path

from kernelgold.operator.layout import Layout
from kernelgold.reporting.rows import Row
from kernelgold.system.digests import Digests, digest
from kernelgold.system.files import read_json, remove, write_json, write_whole
from kernelgold.system.paths import STATE, SUMMARIES

_FORMAT = 1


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
    """Unless those on disk already say the same, which spares an idle invocation the import of pandas.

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
    for name, text in _contents(rows, layout, options).items():
        write_whole(results / name, text)
    digests = Digests()  # a file that is replaced within one tick of the clock may keep its signature
    write_json(record, state())
    return True


def remove_summaries(results: Path) -> None:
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
