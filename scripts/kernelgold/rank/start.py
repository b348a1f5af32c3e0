"""Started as a script, by an interpreter that need not have kernelgold."""

import os
import sys
from importlib.util import find_spec, module_from_spec, spec_from_file_location


def _import_kernelgold() -> None:
    """This one, without the packages that lie beside it."""
    init = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "__init__.py")
    spec = spec_from_file_location("kernelgold", init)
    assert spec and spec.loader
    sys.modules["kernelgold"] = package = module_from_spec(spec)
    spec.loader.exec_module(package)


if __name__ == "__main__":
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(os.path.realpath(__file__))]
    if sys.version_info < (3, 9) or not find_spec("numpy"):
        sys.exit(f"error: {sys.executable} must be Python 3.9 or later, with NumPy, to run a function kernel")
    _import_kernelgold()
    from kernelgold.forking.server import SERVE
    from kernelgold.rank.main import run_and_exit

    if is_server := SERVE in os.environ:
        from kernelgold.rank.server import serve_ranks

        serve_ranks()
    run_and_exit(is_fork=is_server)
