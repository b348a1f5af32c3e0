"""`python -m benchmarks.finished_cases WORKSPACE CONFIG`: the pipeline's own steps on each tfa case, watched
as a job is, but without three starts of Python for each. The kernel `cpu` must be built."""

import os
import sys
from pathlib import Path

from kernelgold.config.load import ConfigSources, load_config
from kernelgold.pipeline.ledger import Ledger
from kernelgold.pipeline.steps import case_steps
from kernelgold.system.paths import STATE
from kernelgold.watching.journal import Journal
from kernelgold.watching.start import watch_this_process

workspace, config_file = sys.argv[1:]
os.makedirs(scratch := os.path.join(workspace, STATE, "benchmark"), exist_ok=True)
watch_this_process(scratch)
os.chdir(workspace)
config, journal, first = load_config(ConfigSources([Path(config_file)])), Journal.of_this_process(), 0
ledger = Ledger(config.settings)
assert journal
for case in config.cases:
    case_steps(ledger, case, config.settings.kernel("tfa", "cpu"), Path(scratch, "work"))
    os.truncate(journal.path, first := first or journal.path.stat().st_size)
