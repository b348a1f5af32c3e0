"""Import torch for a kind of device, or say in one line why that cannot be. Nothing falls back to the CPU."""

import importlib
import os
from importlib.util import find_spec
from types import ModuleType

from kernelgold.system.errors import Refusal


def _imported(name: str, asker: str, extra: str, remedy: str) -> ModuleType:
    if find_spec(name) is None:
        raise Refusal(f"{asker} needs {name}, which is not installed: pip install 'kernelgold[{extra}]'")
    try:
        return importlib.import_module(name)
    except Exception as error:  # a broken install may raise anything
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise Refusal(f"{asker} needs {name}, which fails to load ({cause}): {remedy}") from None


def load_torch(device: str, asker: str) -> ModuleType:
    """Returns torch's module for the device, such as `torch.cuda`. `asker` begins a refusal."""
    # Otherwise `import torch` imports torch_npu too, and fails wherever that lacks CANN.
    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    home = _imported("torch", asker, "npu" if device == "npu" else "torch", "install it again")
    if device == "npu":
        home = _imported("torch_npu", asker, "npu", "install CANN and source its set_env.sh")
    runtime: ModuleType = getattr(home, device)
    if not runtime.is_available():
        finder, card = f"{home.__name__} {home.__version__}", "an NPU" if device == "npu" else "a GPU"
        raise Refusal(f"{asker} needs {card}, and {finder} finds none")
    return runtime


def require_card(runtime: ModuleType, device: str, card: int) -> None:
    if card >= (count := runtime.device_count()):
        raise Refusal(f"there is no {device} card {card}: torch sees {count}, numbered from 0")
