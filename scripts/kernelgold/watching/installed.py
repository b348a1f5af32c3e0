"""Which paths belong to a Python installation."""

import os
import re
from functools import cache

from kernelgold.system.paths import PACKAGE

_IN_PACKAGES = re.compile(r".*/(?:site|dist)-packages/([^/]+)")
_IN_LIBRARY = re.compile(r".*/lib(?:64)?/python\d\.\d+t?(?=/|$)")


def is_packages_folder(path: str) -> bool:
    return path.endswith(("/site-packages", "/dist-packages"))


@cache
def _is_standard_library(folder: str) -> bool:
    return os.path.isfile(f"{folder}/os.py")


def is_python_s_own(path: str) -> bool:
    """The standard library, for which its interpreter stands, or an installer's notes on a package."""
    if "python" not in path and "-packages" not in path:
        return False
    if found := _IN_PACKAGES.match(path):
        return found[1].endswith((".dist-info", ".egg-info"))
    library = _IN_LIBRARY.match(path)
    return bool(library and not is_packages_folder(path) and _is_standard_library(library[0]))


def is_installed(path: str) -> bool:
    """Any of that, or a file of another package than ours."""
    if "-packages/" in path:
        return bool(_IN_PACKAGES.match(path)) and not path.startswith(f"{PACKAGE}/")
    return is_python_s_own(path)
