"""The functions of kernels.py, launched on an NPU's stream, and the extension in the vendor's style."""

import importlib.util
import os

import torch
from stand_in.launching import launched


def __getattr__(name):
    spec = importlib.util.spec_from_file_location(
        "faults", os.path.join(os.path.dirname(__file__), "kernels.py")
    )
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return launched(getattr(module, name))


def by_extension(x, fault):
    torch.ops.load_library(os.path.join(os.path.dirname(__file__), "built/twice_npu.so"))
    return torch.ops.mine.twice(x, fault)


def lacks_an_operator(x):
    return x.sin()


def says_its_card(x):
    print("logical card", x.device.index)
    return 2 * x + x[:, -1:]


if __name__ == "__main__":
    import torch_npu
    from torch.utils.cpp_extension import load

    home = os.path.dirname(torch_npu.__file__)
    os.makedirs("built", exist_ok=True)
    load(
        "twice_npu",
        ["npu_extension.cpp"],
        extra_include_paths=[f"{home}/include", f"{home}/include/third_party/acl/inc"],
        extra_ldflags=[f"-L{home}/lib", "-ltorch_npu"],
        build_directory="built",
        is_python_module=False,
    )
