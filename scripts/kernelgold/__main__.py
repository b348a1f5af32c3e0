import sys

from kernelgold.pipeline.warm_client import begin_if_a_job

begin_if_a_job(sys.argv[1:])

from kernelgold.commands.cli import main  # noqa: E402

raise SystemExit(main())
