"""The same faults in a Triton kernel and in a torch C++ extension."""

import os


def by_triton(x, y, rows, width, fault):
    from with_triton import kernel

    kernel[(rows - 2 * (fault == "leaves_rows"),)](x, y, width, x.stride(0), FAULT=fault, BLOCK=16)


def allocating(x, fault="right"):
    y = x.new_empty(x.shape)
    by_triton(x, y, *x.shape, fault)
    return y


def by_extension(x, y, fault):
    import twice_extension

    twice_extension.twice(x, y, fault)


if __name__ == "__main__":
    from torch.utils.cpp_extension import load

    os.makedirs("built", exist_ok=True)
    load("twice_extension", ["extension.cpp"], build_directory="built")
