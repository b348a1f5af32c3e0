import gc
import sys

from kernelgold.watching.start import WARM, watch_if_a_job

watch_if_a_job(sys.argv[1:])
if sys.argv[-1] == WARM:
    gc.disable()  # until it serves: imports leave little garbage, and the first job waits for them

from kernelgold.commands.cli import main  # noqa: E402

raise SystemExit(main())
