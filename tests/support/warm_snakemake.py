"""Imports Snakemake and our rules once, which takes seconds, then forks it for each command on stdin."""

import gc
import importlib
import json
import os
import signal
import sys

gc.disable()
for module in ("cli", "workflow", "executors.local", "executors.dryrun", "persistence.db", "profiles"):
    importlib.import_module(f"snakemake.{module}")
for module in ("jsonschema", "ml_dtypes", "numpy.random", "PIL.Image", "psutil", "smart_open", "yte"):
    importlib.import_module(module)
importlib.import_module("kernelgold.pipeline.wiring")
sys.modules["snakemake.cli"].get_argument_parser()  # which loads the plugins
gc.freeze()  # or each fork would copy every page that the collector walks
gc.enable()

HUNG_S = 500

for line in sys.stdin:
    words, cwd, env, output = json.loads(line)
    if pid := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
        continue
    signal.alarm(HUNG_S)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), 1)
    os.dup2(1, 2)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path[:1] = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    if env.get("PYTHONPATH"):  # which may lead to another copy of kernelgold
        for module in [name for name in sys.modules if name.partition(".")[0] == "kernelgold"]:
            del sys.modules[module]
    sys.dont_write_bytecode = bool(env.get("PYTHONDONTWRITEBYTECODE"))
    sys.argv = words
    sys.modules["snakemake.cli"].main()
