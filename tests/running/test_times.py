"""Times worth comparing: from a log, from many calls, and with the machine to themselves."""

import re
import shutil
from itertools import pairwise

import pytest

from helpers import ROOT, case_of
from kernelgold import Refusal
from kernelgold.config.load import ConfigSources, load_config
from kernelgold.pipeline.timing import timing_of
from workspaces import COPY_DISPATCH, COPY_TFA, DISPATCH, TFA, Workspace, cases

pytestmark = pytest.mark.slow

LOGGED = {"pattern": r"took ([\d.]+) ms", "unit": "ms"}
COUNTING = """
import os, time
def run(x, y):
    with open(os.environ["KERNELGOLD_OUTPUT"] + "/calls", "a") as file:
        print(os.getpid(), file=file)
        time.sleep(0.5 * (file.tell() < 10))
    y[:] = 2 * x + x[:, -1:]
"""


def test_the_time_is_the_slowest_ranks_last_in_the_log_and_a_new_pattern_runs_nothing(tmp_path):
    workspace = Workspace(tmp_path / "workspace")
    command = workspace.script("kernel", f"echo took 900 ms; echo took $2.5 ms, or 7 us\n{COPY_DISPATCH}")
    kernel = {"command": command, "time_from_log": LOGGED}
    workspace.config = {"cases": cases(DISPATCH), "kernels": {"dispatch": {"mine": kernel}}}
    workspace.save()
    workspace.snakemake()
    assert workspace.verdict(DISPATCH, "mine")["timing"]["kernel_us"] == 1500
    kernel["time_from_log"] = {"pattern": r"(\d+) cycles", "unit": "us"}
    workspace.save()
    assert workspace.snakemake().steps == {f"check {DISPATCH} on mine"}
    assert workspace.verdict(DISPATCH, "mine")["timing"]["kernel_us"] is None
    assert "cycles/ finds none in the log" in workspace.report(DISPATCH)


def test_many_calls_in_one_process_give_a_median_and_a_spread(tmp_path):
    case, keys = "twice/twice_rows_9_width_13", {"warm_up": 2, "calls": 9}
    function = {"function": "counting.py:run", "arrays": "numpy", "guards": False}
    program = {"source": "functions", "target": "twice", "tuning": {"fault": "right"}}
    kernels = {"twice": {"python": function | keys, "cpp": program | keys, "once": program}}
    config = {"operators": ["functions/twice.py"], "cases": cases(case), "kernels": kernels}
    workspace = Workspace(tmp_path / "workspace", config)
    shutil.copytree(ROOT / "tests/projects/functions", workspace / "functions")
    workspace.write("counting.py", COUNTING)
    workspace.snakemake()
    pids = (workspace / f"results/{case}/runs/python/output/calls").read_text().split()
    assert len(pids) == 11 and len(set(pids)) == 1
    spreads = {name: workspace.verdict(case, name)["timing"]["kernel_spread_us"] for name in kernels["twice"]}
    assert spreads["python"] >= 0 and spreads["cpp"] >= 0 and spreads["once"] is None


@pytest.mark.parametrize("flag", ["--jobs=8", "--cores=4"])
def test_no_other_job_runs_beside_an_exclusive_run(tmp_path, flag):
    workspace, events = Workspace(tmp_path / "workspace"), tmp_path / "events"
    lines = f"echo begin $1 >> {events}; sleep 0.3; echo end $1 >> {events}\n{COPY_TFA}"
    command = workspace.script("kernel", lines)
    kernels = {name: {"command": [*command, name], "exclusive": name == "alone"} for name in ("alone", "any")}
    workspace.config = {"cases": {"tfa": [{"head_size": 2, "s0": [2, 3, 4], "s1": 5}]}}
    workspace.config["kernels"] = {"tfa": kernels}
    workspace.save()
    log, running, most = workspace.snakemake(flag, "all").log, {}, 0
    after = [second for first, second in pairwise(events.read_text().splitlines()) if first == "begin alone"]
    assert after == ["end alone"] * 3
    for started, name, ended in re.findall(r"Job (\d+): ([^:]+):|Finished jobid: (\d+)", log):
        running = running | {started: name} if started else {k: v for k, v in running.items() if k != ended}
        assert len(running) == 1 or not any(re.match("run .* on alone", job) for job in running.values())
        most = max(most, len(running))
    assert most > 1


@pytest.mark.parametrize(
    ("keys", "phrase"),
    [
        ({"time_from_log": LOGGED | {"pattern": "took"}}, "group"),
        ({"time_from_log": LOGGED | {"pattern": "("}}, "regular expression"),
        ({"time_from_log": LOGGED | {"unit": "min"}}, "unit"),
        ({"tuning": {"block": []}}, "block is an empty sweep"),
        ({"tuning": {"block": [16, "16"]}}, "block has a value twice"),
        ({"tuning": {"block": ["a/b"]}}, "'a/b' goes into a name"),
        ({"tuning": {"a": list(range(40)), "b": list(range(40))}}, "this makes 1,600 kernels"),
    ],
)
def test_a_wrong_entry_is_refused(tmp_path, monkeypatch, keys, phrase):
    kernels = {"tfa": {"mine": {"command": ["true"]} | keys}}
    monkeypatch.chdir(Workspace(tmp_path, {"cases": cases(TFA), "kernels": kernels}).path)
    with pytest.raises(Refusal, match=re.escape(phrase)):
        load_config(ConfigSources())


@pytest.mark.parametrize(
    ("shared", "time", "spread", "is_shared"),
    [
        ([0, 0, 0], 20, 20, False),
        ([1, 0, 1, 0, 0], 40, 30, False),
        ([1, 1, 0], 30, None, False),
        ([1, 1], 15, 10, True),
    ],
)
def test_the_time_comes_from_the_repeats_that_were_not_shared(tmp_path, shared, time, spread, is_shared):
    repeats = [
        {"kernel_us": 10 * (index + 1), "spread_us": None, "wall_s": 1, "shared": bool(own)}
        for index, own in enumerate(shared)
    ]
    timing = timing_of(case_of(TFA), repeats, tmp_path, None)
    assert (timing["kernel_us"], timing["kernel_spread_us"], timing["shared"]) == (time, spread, is_shared)


def test_on_a_busy_machine_a_timed_kernel_tries_as_many_repeats_again_and_compare_cannot_tell(tmp_path):
    workspace = Workspace(tmp_path / "workspace")
    timed = workspace.script("timed", f"sleep 0.2; printf 'duration_us\\n50\\n' > report.csv\n{COPY_TFA}")
    kernels = {"thrice": {"command": timed, "repeat": 3}, "once": {"command": timed}}
    kernels["untimed"] = {"command": workspace.script("untimed", COPY_TFA), "repeat": 3}
    workspace.config = {"cases": cases(TFA), "kernels": {"tfa": kernels}}
    workspace.save()
    with workspace.start("sh", "-c", "while :; do :; done") as busy:
        try:
            workspace.snakemake()
        finally:
            busy.kill()
    runs = {kernel: row["runs"] for (_, kernel), row in workspace.table().items()}
    assert runs == {"thrice": "6", "once": "1", "untimed": "3"}
    workspace.call("kernelgold", "compare", *["results/summary.csv"] * 2, status=3)
