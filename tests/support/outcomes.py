"""A real run with every status and unruly logs, for the tests of the summaries and of the page."""

import shlex
import sys
from functools import cache

from helpers import case_of
from kernelgold.reporting.rows import Row
from workspaces import COPY_DISPATCH, COPY_TFA, DISPATCH, TFA, Workspace, cases

MARKUP = """</script><img src="x.png" onerror="document.title='run'"><!-- ]]> &amp; $data"""
FORMULA = "=SUM(1,2)"
PATTERN = f"<b>done\x07;{FORMULA}"
_UNRULY = f"""printf '%s\\n' {shlex.quote(MARKUP)} '{FORMULA}'
printf 'a \\033[31mred\\033[0m\\007 \\001word\\n'
printf 'bytes \\377\\377 end\\n'
"""
_SPOIL_LAST_ROWS = """import array, os, pathlib
folder = pathlib.Path(os.environ["KERNELGOLD_DATA"])
o = array.array("f", (folder / "o.bin").read_bytes())
o[-32:] = array.array("f", [value + 0.5 for value in o[-32:]])
(folder / "o_out.bin").write_bytes(o.tobytes())
"""

STATUSES = {
    (TFA, "right"): "PASS",
    (TFA, "wrong"): "FAIL",
    (TFA, "own"): "PASS",
    (TFA, "mute"): "FAIL",
    (TFA, "crashes"): "CRASH",
    (TFA, "hangs"): "TIMEOUT",
    (TFA, "unbuilt"): "BUILD_ERROR",
    (TFA, "narrow"): "UNSUPPORTED",
    (DISPATCH, "right"): "PASS",
}


def _kernels(workspace):
    def script(name, lines):
        return workspace.script(f"bin/{name}", _UNRULY + lines)

    # Its runs report 10, 40, 90 µs and so on.
    counter = shlex.quote(str(workspace / "runs.txt"))
    timed = f"echo >> {counter}; n=$(wc -l < {counter})\n"
    timed += "printf 'duration_us\\n%d\\n' $((10 * n * n)) > report.csv\n"
    spoil = shlex.join([sys.executable, str(workspace.write("bin/spoil.py", _SPOIL_LAST_ROWS))])
    setup = workspace.write("bin/setup.sh", f"{_UNRULY}false\n")
    plain = script("plain", "echo all done")
    tfa = {
        "right": {"command": script("right", COPY_TFA + timed), "repeat": 3},
        "wrong": {"command": script("wrong", spoil)},
        "own": {"command": plain, "success": "all done"},
        "mute": {"command": plain, "success": PATTERN},
        "crashes": {"command": script("crashes", "kill -SEGV $$")},
        "hangs": {"command": script("hangs", "exec sleep 60"), "timeout": 0.2},
        "unbuilt": {"command": plain, "setup": f"bin/{setup.name}"},
        "narrow": {"command": plain, "device": "npu", "only": {"head_size": 128}},
    }
    return {"tfa": tfa, "dispatch": {"right": {"command": script("dispatch", COPY_DISPATCH)}}}


@cache
def every_outcome(base):
    """Made once for all tests, which must leave it as it is."""
    workspace = Workspace(base / "outcomes" / "workspace")
    workspace.config = {"cases": cases(TFA, DISPATCH), "kernels": _kernels(workspace)}
    workspace.save()
    workspace.snakemake(status=1)
    return workspace


def row_from(workspace, kernel, target=TFA, stale=None, **changes):
    """A row for `target` with that kernel's real verdict on TFA, which `changes` amend."""
    verdict = workspace.verdict(TFA, kernel) | changes
    return Row(case_of(target), verdict["kernel"], verdict["device"]["kind"], verdict, stale)
