"""Real runs of a sweep in `tuning`, whose quickest variant is wrong and whose winner differs by shape."""

from functools import cache

from small import ZEROS
from workspaces import COPY_TFA, Snapshot, Workspace, cases

# The same work in two shapes.
TALL, WIDE = "tfa/case_float_H_8_S0_64_S1_16", "tfa/case_float_H_8_S0_16_S1_64"
TIMES_US = {
    TALL: {"plain": 100, "mine+block-16": 50, "mine+block-32": 80, "mine+block-64": 1},
    WIDE: {"plain": 400, "mine+block-16": 800, "mine+block-32": 100, "mine+block-64": 1},
}
_PROGRAM = f"""case "$KERNELGOLD_S0/${{KERNELGOLD_BLOCK:-}}" in
  64/) us=100;; 64/16) us=50;; 64/32) us=80;;
  16/) us=400;; 16/16) us=800;; 16/32) us=100;;
  *) us=1;;
esac
printf 'duration_us\\n%d\\n' $us > report.csv
if [ "${{KERNELGOLD_BLOCK:-}}" = 64 ]; then {ZEROS}; else {COPY_TFA}fi
"""


@cache
def swept_workspace(base):
    workspace = Workspace(base / "swept" / "workspace")
    command = workspace.script("bin/timed", _PROGRAM)
    kernels = {"plain": {"command": command}, "mine": {"command": command, "tuning": {"block": [16, 32, 64]}}}
    workspace.config = {"cases": cases(TALL, WIDE), "kernels": {"tfa": kernels}}
    workspace.save()
    workspace.snakemake(status=1)
    return Snapshot(workspace)
