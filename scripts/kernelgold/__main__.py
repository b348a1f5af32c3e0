import sys

from kernelgold.watching.start import watch_if_a_job

watch_if_a_job(sys.argv[1:])

from kernelgold.commands.cli import main  # noqa: E402

raise SystemExit(main())
