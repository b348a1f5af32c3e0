"""index.html: the runs as JSON, in one file with the style and the scripts of assets/ that draw them."""

import hashlib
import json
import re
import shlex
from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template

from kernelgold.checking.deciding.statistics import NOT_FINITE
from kernelgold.checking.verdict import (
    FAILURES,
    NO_LONGER_FAILS,
    OF_OUTPUTS,
    PROGRAM,
    OutputVerdict,
    VerdictRecord,
)
from kernelgold.operator.family import capture_of
from kernelgold.operator.layout import Layout, searched_kernel
from kernelgold.reporting.advice import advice_on
from kernelgold.reporting.closing_table import passes
from kernelgold.reporting.fastest import rankings
from kernelgold.reporting.overview import (
    device_with_chip,
    full_reason,
    is_exact,
    rounded,
    run_score,
)
from kernelgold.reporting.page_sums import search_of, sharing_of, suites_of
from kernelgold.reporting.rows import ACCEPTED, STATUSES, Row
from kernelgold.reporting.text import device_name
from kernelgold.system.paths import BUILDS
from kernelgold.system.text import printable
from kernelgold.trial.text import (
    describe_arithmetic,
    describe_guards,
    describe_own_judges,
    describe_resolution,
    describe_timing,
    describe_torch,
)

HEAT_MAP_BUDGET = 4_000_000  # bytes of the page, for all heat maps together
MOST_FILES = 16  # shown of one run; a thousand ranks write thousands

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = (
    *("elements", "address", "fields", "heading", "filters", "commands", "log", "heat", "diagnosis"),
    *("details", "table", "grid", "searches", "suites", "speed", "series", "chart", "plots", "main"),
)
_NEVER_STARTED = ("BUILD_ERROR", "UNSUPPORTED", "STALE")


def _shown_files(verdict: VerdictRecord) -> list[OutputVerdict]:
    """Those that fail, then the inconclusive, then those nearest to the limit."""

    def calm(output: OutputVerdict) -> tuple[bool, bool, float]:
        right = output["state"] == "right"
        return right, output["state"] == "inconclusive", -(output["score"] or 0) if right else 0

    return sorted(verdict["outputs"], key=calm)[:MOST_FILES]


def _heat_maps(rows: Sequence[Row], layout: Layout) -> dict[Path, str]:
    """As data URLs, by the path that reports give. Every run gets its first before any gets its second."""
    wanted = []
    for row in rows:
        names = filter(None, (file["heat_map"] for file in _shown_files(row.current))) if row.current else ()
        wanted += [(turn, row, name) for turn, name in enumerate(names)]
    urls, left = {}, HEAT_MAP_BUDGET
    for _, row, name in sorted(wanted, key=lambda item: item[0]):
        try:
            picture = (layout.run(row.case, row.kernel) / name).read_bytes()
        except OSError:
            continue
        url = f"data:image/png;base64,{b64encode(picture).decode()}"
        if (left := left - len(url)) < 0:
            break
        urls[row.folder / name] = url
    return urls


def _file(output: OutputVerdict, folder: Path, heat_maps: Mapping[Path, str]) -> dict[str, object]:
    path = folder / output["heat_map"] if output["heat_map"] else None
    tests = [
        (
            f"{test['name']} {test['where']}".strip(),
            rounded(test["value"]),
            rounded(test["limit"]),
            test["passed"],
        )
        for test in output["tests"]
    ]
    return {
        **output,
        "score": rounded(output["score"]),
        "exact": is_exact(output) and not output.get("by_rule"),
        "tests": tests,
        "resolution": describe_resolution([output]),
        "heat_map": path and {"path": str(path), "url": heat_maps.get(path)},
    }


def _how_wrong(output: OutputVerdict) -> str:
    failed = [test["name"] for test in output["tests"] if not test["passed"]]
    if not output["tests"]:
        return "no file" if output["state"] == "missing" else "not compared"
    if NOT_FINITE in failed:
        return "NaN or inf"
    return "not exact" if failed and not output.get("by_rule") else "by rule"


def _unscored_failure(row: Row) -> str:
    """What stands in place of the score, where a failure has none or one within the limit."""
    if not row.current or row.status not in ("FAIL", "KNOWN_FAILURE") or (run_score(row) or 0) > 1:
        return ""
    wrong = [file for file in row.current["outputs"] if file["state"] not in ("right", "inconclusive")]
    if wrong:
        return _how_wrong(min(wrong, key=lambda file: file["score"] is not None))
    return "guard" if "guards" in row.current and row.current["guards"]["tripped"] else ""


def _log_folder(row: Row, verdict: VerdictRecord) -> str:
    """Only a note says which repeat failed."""
    if row.status in _NEVER_STARTED or row.search:
        return f"{BUILDS}/" if row.status == "BUILD_ERROR" and "setup script" not in row.reason else ""
    repeat = re.search(r"^this was run .* in output(\.\d+)/$", "\n".join(verdict["notes"]), re.MULTILINE)
    return f"{row.folder}/logs{repeat[1] if repeat else ''}/"


def _commands(row: Row, folder: Path, options: Sequence[str]) -> list[tuple[str, str]]:
    commands = []
    is_search = bool(searched_kernel(row.case))
    if row.status not in _NEVER_STARTED and not is_search:
        commands.append(("Run it by hand", [f"{folder}/replay.sh"]))
    is_kept = row.status in (*OF_OUTPUTS, "KNOWN_FAILURE")  # until something changes
    if is_search:
        force = ["--force"] if is_kept else []
        commands.append(("Run the search again", ["snakemake", *force, str(row.report), *options]))
    else:
        flags = [*(["--forcerun", "run"] if is_kept else []), *options]
        again = ["kernelgold", "run", str(row.case), f"--kernel={row.kernel}"]
        commands.append(("Run it again", [*again, "--", *flags] if flags else again))
    if row.status in (*FAILURES, "KNOWN_FAILURE") and not is_search:
        shrink = ["kernelgold", "shrink", row.case.family.name, row.case.name, f"--kernel={row.kernel}"]
        commands.append(("Find the smallest failure", [*shrink, *options]))
    return [(purpose, shlex.join(words)) for purpose, words in commands]


def _run(row: Row, heat_maps: Mapping[Path, str], options: Sequence[str]) -> dict[str, object]:
    """A stale run has none of its last verdict's figures."""
    folder = row.folder
    run: dict[str, object] = {
        "family": row.case.family.name,
        "name": row.case.name,
        "fields": dict(row.case.values),
        "capture": capture_of(row.case),
        "kernel": row.kernel,
        "device": device_with_chip(row),
        "status": row.status,
        "reason": full_reason(row),
        "advice": advice_on(row),
        "score": rounded(run_score(row)),
        "unscored": _unscored_failure(row),
        "commands": _commands(row, folder, options),
        "search": search_of(row),
    }
    if verdict := row.current:
        timing = verdict["timing"]
        fixed = next((note for note in verdict["notes"] if note.startswith(NO_LONGER_FAILS)), "")
        run |= {
            "ownVerdict": verdict["judge"] == PROGRAM,
            "judge": verdict["judge"],
            "rounding": verdict["rounding"],
            "arithmetic": describe_arithmetic(verdict),
            "resolution": describe_resolution(verdict["outputs"]) if row.status == "PASS" else "",
            "vendor": verdict["vendor"],
            "suite": verdict["suite"]["name"] if "suite" in verdict else "",
            "torch": describe_torch(verdict),
            "notes": [*describe_own_judges(verdict), *(note for note in verdict["notes"] if note != fixed)],
            "noLongerFails": fixed,
            "guards": describe_guards(verdict),
            "tripped": verdict["guards"]["tripped"] if "guards" in verdict else [],
            "log": verdict["log"],
            "logFolder": _log_folder(row, verdict),
            "environment": {"device": device_name(verdict), **verdict["environment"]},
            "timing": timing and {**timing, "text": describe_timing(timing)},
            "elements": sum(output["elements"] for output in verdict["outputs"]),
            "exact": bool(verdict["outputs"]) and all(map(is_exact, verdict["outputs"])),
            "fileCount": len(verdict["outputs"]),
            "files": [_file(output, folder, heat_maps) for output in _shown_files(verdict)],
        }
    return run


def _all_printable(value: object) -> object:
    if isinstance(value, str):
        return value if value.isprintable() else printable(value)
    if isinstance(value, dict):
        return {key: _all_printable(member) for key, member in value.items()}
    return list(map(_all_printable, value)) if isinstance(value, list | tuple) else value


def _allowed(source: str) -> str:
    """For the page's content policy, under which no other script or style runs and nothing is fetched."""
    return f"'sha256-{b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def index_html(rows: Sequence[Row], layout: Layout, options: Sequence[str], date: str) -> str:
    heat_maps = _heat_maps(rows, layout)
    ranks = {
        (entry.row.case, entry.row.kernel): {"rank": rank, "ranked": len(ranking.entries)}
        for ranking in rankings(rows)
        for rank, entry in enumerate(ranking.entries, 1)
    }
    runs = [
        _run(row, heat_maps, options) | shared | ranks.get((row.case, row.kernel), {})
        for row, shared in zip(rows, sharing_of(rows), strict=True)
    ]
    content = {
        "date": date,
        "statuses": STATUSES,
        "accepted": ACCEPTED,
        "passes": passes(rows),
        "suites": _all_printable(suites_of(rows)),
        "runs": _all_printable(runs),
    }
    data = json.dumps(content, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    style = (_ASSETS / "style.css").read_text("utf-8")
    script = "\n".join((_ASSETS / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    own = f"style-src {_allowed(style)}; script-src {_allowed(script)}"
    return Template((_ASSETS / "index.html").read_text("utf-8")).substitute(
        policy=f"default-src 'none'; img-src data:; {own}",
        style=style,
        script=script,
        data=data.replace("<", "\\u003c"),  # or a log could close the element that holds it
    )
