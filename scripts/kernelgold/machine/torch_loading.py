"""Import torch for a kind of device, or say in one line why that cannot be. Nothing falls back to the CPU."""

from __future__ import annotations

import importlib
import os
import re
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from types import ModuleType

import numpy as np

from kernelgold.system.errors import Refusal

GET_TORCH = "pip install 'kernelgold[torch]'"
GET_TORCH_NPU = "install the CPU build of the torch that suits your CANN, then torch_npu of that version"


def _release(version: str) -> str:
    return re.split(r"[^\d.]", version)[0].strip(".")


def why_torch_npu_refuses(torch_version: str, is_for_cuda: bool) -> str | None:
    """With the remedy. It imports neither."""
    try:
        wanted = _release(version("torch_npu"))
    except PackageNotFoundError:
        return None
    if is_for_cuda or _release(torch_version) != wanted:
        found = f"torch {torch_version}{', a CUDA build' * is_for_cuda}"
        return f"torch_npu {wanted} refuses {found}: install the CPU build of torch {wanted} in its place"
    return None


def why_numpy_is_too_new(cann: str | None) -> str | None:
    release = re.match(r"(\d+)\.(\d+)", cann or "")
    if release and (int(release[1]), int(release[2])) <= (8, 2) and int(np.__version__.split(".")[0]) >= 2:
        return f"NumPy {np.__version__} breaks torch.npu.set_device on CANN {cann}: pip install 'numpy<2'"
    return None


def _imported(name: str, asker: str, install: str, remedy: str) -> ModuleType:
    if find_spec(name) is None:
        raise Refusal(f"{asker} needs {name}, which is not installed: {install}")
    try:
        return importlib.import_module(name)
    except Exception as error:  # a broken install may raise anything
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise Refusal(f"{asker} needs {name}, which fails to load ({cause}): {remedy}") from None


def load_torch(device: str, asker: str) -> ModuleType:
    """Returns torch's module for the device, such as `torch.cuda`. `asker` begins a refusal."""
    # Otherwise `import torch` imports torch_npu too, and fails wherever that lacks CANN.
    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    home = _imported("torch", asker, GET_TORCH_NPU if device == "npu" else GET_TORCH, "install it again")
    if device == "npu":
        mismatch = why_torch_npu_refuses(home.__version__, bool(home.version.cuda))
        home = _imported(
            "torch_npu", asker, GET_TORCH_NPU, mismatch or "install CANN and source its set_env.sh"
        )
    runtime: ModuleType = getattr(home, device)
    if not runtime.is_available():
        finder, card = f"{home.__name__} {home.__version__}", "an NPU" if device == "npu" else "a GPU"
        raise Refusal(f"{asker} needs {card}, and {finder} finds none")
    return runtime


def require_card(runtime: ModuleType, device: str, card: int) -> None:
    if card >= (count := runtime.device_count()):
        raise Refusal(f"there is no {device} card {card}: torch sees {count}, numbered from 0")
