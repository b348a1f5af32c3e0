"""The environment in which a kernel is built and run."""

import os
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from kernelgold.machine.logs import telling_lines
from kernelgold.machine.processes import Command, status_of
from kernelgold.system.errors import Refusal
from kernelgold.system.links import plain_path
from kernelgold.watching.start import users_preload

_SCRIPTS = sysconfig.get_path("scripts")
_SETUP_TIMEOUT_S = 120
_SOURCE = '_script=$1 _result=$2; set --; source "$_script" && exec /usr/bin/env -0 > "$_result"'


def _own_environment() -> dict[str, str]:
    """With our virtual environment's programs within reach, activated or not."""
    path = os.environ.get("PATH", os.defpath).split(os.pathsep)
    reach = dict.fromkeys([*path, _SCRIPTS])
    return {**os.environ, "PATH": os.pathsep.join(reach), "KERNELGOLD_PYTHON": sys.executable}


def search_paths(env: Mapping[str, str]) -> dict[str, str]:
    """Where libraries and modules are looked for. A folder that is repeated is no change."""
    paths = {name: env.get(name, "") for name in ("LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHOME")}
    paths["LD_PRELOAD"] = users_preload(env)
    return {name: os.pathsep.join(dict.fromkeys(path.split(os.pathsep))) for name, path in paths.items()}


def environment_after(setup: Path | None) -> dict[str, str]:
    """Our environment once `setup` has been sourced."""
    return dict(_sourced(setup.absolute())) if setup else _own_environment()


@cache
def _sourced(setup: Path) -> dict[str, str]:
    with tempfile.TemporaryDirectory(prefix="kernelgold-") as folder:
        log, result = Path(folder, "log"), Path(folder, "environment")
        command = Command(
            ["bash", "-c", _SOURCE, "setup", str(setup), str(result)], _own_environment(), Path.cwd()
        )
        if (status := status_of(command, log, _SETUP_TIMEOUT_S)) != 0 or not result.exists():
            how = (
                f"was still running after {_SETUP_TIMEOUT_S} s"
                if status is None
                else f"ended with status {status}"
            )
            raise Refusal(f"the setup script {setup} {how} when sourced", *telling_lines(log))
        entries = [os.fsdecode(entry).partition("=") for entry in result.read_bytes().split(b"\0") if entry]
    return {name: value for name, _, value in entries}


def named_file(word: str, folder: Path | None = None) -> str | None:
    """The absolute path of the file that a word names, in `folder` or else in the workspace."""
    paths = (os.path.join(base, os.path.expanduser(word)) for base in (folder or ".", "."))
    return next((os.path.abspath(path) for path in paths if os.path.isfile(path)), None)


def find_program(word: str, env: Mapping[str, str] | None = None, folder: Path | None = None) -> str | None:
    """The file that a command's first word names: in `folder` or the workspace, or else on PATH."""
    if path := named_file(word, folder):
        return path
    return shutil.which(word, path=(env or _own_environment()).get("PATH"))


def with_libraries(env: Mapping[str, str], folders: list[str]) -> dict[str, str]:
    """`env` with these folders, and CANN's, first on the library path."""
    cann = [f"{env['ASCEND_HOME_PATH']}/lib64"] if env.get("ASCEND_HOME_PATH") else []
    path = [*map(plain_path, [*folders, *cann]), *filter(None, [env.get("LD_LIBRARY_PATH")])]
    return {**env, "LD_LIBRARY_PATH": os.pathsep.join(path)} if path else dict(env)
