"""Imports torch once, then forks the ranks of each run that a line of JSON on stdin asks for."""

import importlib
import json
import os
import signal
import sys
import traceback

import kernelgold.baselines.method  # noqa: F401
from kernelgold.commands import cli, torch_host

PROGRAMS = {"kernelgold": cli.main, "kernelgold-torch": torch_host.main}
HUNG_S = 120


def start(words, env, cwd, log):
    if pid := os.fork():
        return pid
    status = 70
    try:
        signal.alarm(HUNG_S)
        descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(descriptor, 1)
        os.dup2(descriptor, 2)
        os.chdir(cwd)
        os.environ.update(env)
        sys.path[:0] = filter(None, [env.get("PYTHONPATH")])
        status = PROGRAMS[words[0]](words[1:])
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)


for module in sys.argv[1:]:
    importlib.import_module(module)
for line in sys.stdin:
    pids = [start(**rank) for rank in json.loads(line)]
    print(json.dumps([os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]), flush=True)
