"""Tensors as people save them: safetensors, npz, a folder of npy files, or a pt file."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kernelgold.machine.torch_loading import load_torch
from kernelgold.numerics.formats import Array, numpy_dtype
from kernelgold.system.errors import Refusal

_SAFETENSORS = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint"}
_SAFETENSORS_NAMES = {
    "BOOL": "bool",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
}


@dataclass(frozen=True)
class Saved:
    dtype: str
    shape: tuple[int, ...]
    read: Callable[[], Array]


@dataclass
class Captured:
    tensors: dict[str, Saved] = field(default_factory=dict)
    values: dict[str, str] = field(default_factory=dict)  # the call's other arguments


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (Refusal, MemoryError):
        raise
    except Exception as error:  # each library has its own for a damaged file
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise Refusal(f"{path} cannot be read: {cause}") from None


def _in_memory(array: Array) -> Saved:
    """NumPy saves bfloat16 as two bytes without a name."""
    array = array.view(numpy_dtype("bfloat16")) if array.dtype.str[1:] == "V2" else array
    return Saved(array.dtype.name, array.shape, lambda: array)


def _safetensors(path: Path) -> Captured:
    import safetensors

    def read(name: str, dtype: str, shape: tuple[int, ...]) -> Array:
        with _reading(path):
            if not dtype.startswith("float8"):
                return np.asarray(safetensors.safe_open(path, "np").get_tensor(name))
            raw = dict(safetensors.deserialize(path.read_bytes()))[name]["data"]
            return np.frombuffer(raw, numpy_dtype(dtype)).reshape(shape)

    file = safetensors.safe_open(path, "np")
    captured = Captured(values=dict(file.metadata() or {}))
    for name in file.keys():  # noqa: SIM118
        code, shape = file.get_slice(name).get_dtype(), tuple(file.get_slice(name).get_shape())
        letters = code.rstrip("0123456789")
        dtype = _SAFETENSORS_NAMES.get(code) or _SAFETENSORS.get(letters, letters) + code[len(letters) :]
        captured.tensors[name] = Saved(dtype, shape, partial(read, name, dtype, shape))
    return captured


def _torch_file(path: Path) -> Captured:
    load_torch("cpu", f"reading {path}")
    import pickle

    import torch

    from kernelgold.machine.torch_device import download

    try:
        with warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise Refusal(
            f"{path} is damaged or holds more than tensors and numbers, so it is not loaded"
        ) from None
    if not isinstance(content, Mapping):
        raise Refusal(f"{path} holds a {type(content).__name__}, not a mapping of names to tensors")
    return Captured(
        {str(name): _in_memory(download(x.detach())) for name, x in content.items() if torch.is_tensor(x)},
        {str(name): str(x) for name, x in content.items() if isinstance(x, int | float | str)},
    )


def read_capture(path: Path) -> Captured:
    if not path.exists():
        raise Refusal(f"the capture {path} does not exist")
    with _reading(path):
        if path.is_dir():
            files = sorted(path.glob("*.npy"))
            return Captured({file.stem: _in_memory(np.load(file, mmap_mode="r")) for file in files})
        if path.suffix.lower() == ".npz":
            with np.load(path) as archive:
                return Captured({name: _in_memory(archive[name]) for name in archive.files})
        if path.suffix.lower() in (".safetensors", ".pt", ".pth"):
            return _safetensors(path) if path.suffix.lower() == ".safetensors" else _torch_file(path)
    raise Refusal(f"{path} must be a .safetensors, .npz or .pt file, or a folder of .npy files")


def write_capture(path: Path, tensors: Mapping[str, Array], values: Mapping[str, str]) -> None:
    from safetensors.numpy import save_file

    if path.suffix != ".safetensors":
        raise ValueError(f"a capture is saved as safetensors, so its name must end in that, unlike {path}")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_file = path.with_name(f".{path.name}.{os.getpid()}.partial")
    whole: dict[str, Any] = {name: np.require(x, requirements="C") for name, x in tensors.items()}
    save_file(whole, partial_file, dict(values) or None)
    partial_file.replace(path)
