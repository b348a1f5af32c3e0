"""Launch a NumPy function as a kernel, on the memory of npu tensors."""

import ctypes
import inspect
from functools import wraps

import numpy as np
import torch

from stand_in.tensors import at

_launched = []  # their code must outlive the launch


def _view(x):
    """By the storage's address, as the vendor's examples take it."""
    address = x.untyped_storage().data_ptr()
    return at(address, np.dtype(str(x.dtype).removeprefix("torch.")), x.shape, x.stride())


def launched(function):
    @wraps(function)
    def launch(*args, **keywords):
        given = inspect.signature(function).bind(*args, **keywords).arguments
        given = {name: _view(own) if torch.is_tensor(own) else own for name, own in given.items()}
        _launched.append(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: function(**given)))
        stream = ctypes.c_void_p(torch.npu.current_stream().npu_stream)
        assert not ctypes.CDLL("libascendcl.so").aclrtLaunchHostFunc(stream, _launched[-1], None)

    return launch
