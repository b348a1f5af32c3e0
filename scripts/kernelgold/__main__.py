from kernelgold.commands.cli import main

raise SystemExit(main())
