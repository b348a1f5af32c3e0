"""The summaries of a workspace: one row for each case and kernel."""

import csv
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from kernelgold.operator.field import Value
from kernelgold.operator.layout import Layout
from kernelgold.reporting.rows import Row
from kernelgold.system.digests import Digests, digest
from kernelgold.system.errors import say
from kernelgold.system.files import read_json, remove, write_json, write_whole
from kernelgold.system.paths import FASTEST, PASSED, STATE, SUMMARIES

_FORMAT = 1
_RECORD = Path(STATE.name, "summaries.json")
_FIELDS = Path(STATE.name, "fields.json")
_FASTEST_IS_THEIRS = Path(STATE.name, "fastest-is-theirs")  # for the steps and commands, which see no rules
# By which ours are known when their record has gone.
_BEGINNINGS = {
    "summary.csv": rb"family,case,kernel,device,status,chip,judge,",
    "junit.xml": rb'.*\n<testsuites name="kernelgold"',
    FASTEST.name: rb"family,case,device,chip,kernel,judge,kernel_us,",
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
    facts = [
        (str(row.case), row.case.values, row.kernel, row.device, row.stale, row.verdict, row.search)
        for row in rows
    ]
    return digest(facts, heat_maps, sorted(digests.under(Path(__file__).parent, []).values()))


def _contents(rows: Sequence[Row], layout: Layout, options: Sequence[str], date: str) -> dict[str, str]:
    from kernelgold.reporting.fastest import fastest_csv
    from kernelgold.reporting.junit import junit_xml
    from kernelgold.reporting.page import index_html
    from kernelgold.reporting.sharing import with_what_failures_share
    from kernelgold.reporting.table import summary_csv

    rows = with_what_failures_share(rows)
    texts = summary_csv(rows), junit_xml(rows), fastest_csv(rows), index_html(rows, layout, options, date)
    return dict(zip(SUMMARIES, texts, strict=True))


def _own_names(results: Path) -> list[str]:
    return [name for name in SUMMARIES if name != FASTEST.name or not (results / _FASTEST_IS_THEIRS).exists()]


def write_summaries(rows: Sequence[Row], results: Path, options: Sequence[str] = ()) -> bool:
    """Unless those on disk already say the same.

    `options` are the words that the page's commands need in order to use this invocation's config.
    Returns whether they were written.
    """
    layout, digests, record, names = Layout(results), Digests(), results / _RECORD, _own_names(results)
    sources, recorded = digest(_sources(rows, layout, digests), options), read_json(record, _FORMAT) or {}
    date = recorded.get("date") if recorded.get("sources") == sources else None
    date = date or datetime.now(UTC).isoformat(timespec="seconds")

    def state() -> dict[str, object]:
        return {"format": _FORMAT, "sources": sources, "date": date} | {
            name: digests.of(results / name) for name in names
        }

    if recorded == state():
        return False
    set_aside_foreign(results)
    remove(record)
    contents = _contents(rows, layout, options, date)
    for name in names:
        write_whole(results / name, contents[name])
    fields = {str(row.case): row.case.values for row in rows}
    write_json(results / _FIELDS, {"format": _FORMAT, "cases": fields})
    digests = Digests()  # a file that is replaced within one tick of the clock may keep its signature
    write_json(record, state())
    return True


def recorded_fields(results: Path) -> dict[str, Mapping[str, Value]]:
    """Of the summaries' cases, by FAMILY/CASE."""
    return dict((read_json(results / _FIELDS, _FORMAT) or {}).get("cases", {}))


def _is_as_written(path: Path, digests: Digests) -> bool:
    if path.name in (record := read_json(path.parent / _RECORD, _FORMAT) or {}):
        return bool(digests.of(path) == record[path.name])
    with path.open("rb") as file:
        return bool(re.match(_BEGINNINGS[path.name], file.read(2000)))


def set_aside_foreign(results: Path) -> None:
    """Keep a file under one of our names that is not as we wrote it, before it is replaced or removed."""
    digests = Digests()
    for name in (*_own_names(results), PASSED.name):
        if (path := results / name).is_file() and not _is_as_written(path, digests):
            names = (path.with_stem(f"{path.stem}.kept-{number}") for number in count(1))
            path.rename(kept := next(name for name in names if not name.exists()))
            say(f"kernelgold: {path} is not as kernelgold wrote it, and is kept as {kept}")


def give_up_fastest(results: Path) -> bool:
    """Leave that name to a rule of the user's. Our file goes, or Snakemake would take it for the rule's.

    Returns whether the name was ours until now.
    """
    if (results / _FASTEST_IS_THEIRS).exists():
        return False
    if (path := results / FASTEST.name).is_file() and _is_as_written(path, Digests()):
        remove(path)
    write_whole(results / _FASTEST_IS_THEIRS, "")
    return True


def take_back_fastest(results: Path) -> None:
    if (results / _FASTEST_IS_THEIRS).exists():
        remove(results / _FASTEST_IS_THEIRS)


def remove_summaries(results: Path) -> None:
    set_aside_foreign(results)
    for name in _own_names(results):
        remove(results / name)


def vouched_for(results: Path) -> set[tuple[str, str]]:
    """The cases and kernels to which the summaries give another status than STALE."""
    try:
        with (results / SUMMARIES[0]).open(encoding="utf-8", newline="") as file:
            rows = [row for row in csv.DictReader(file) if row["status"] != "STALE"]
        return {(f"{row['family']}/{row['case']}", row["kernel"]) for row in rows}
    except (OSError, ValueError, KeyError, csv.Error):
        return set()
