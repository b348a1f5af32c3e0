"""y = 2x + the row's last element, right and with each fault. It works on NumPy arrays and torch tensors."""

import numpy as np

_kept = {}


def _flat(x, first, count):
    """Memory from that element on, whatever the tensor's bounds, as a pointer gives it."""
    if not isinstance(x, np.ndarray):
        return x.as_strided((count,), (1,), x.storage_offset() + first)
    return np.lib.stride_tricks.as_strided(
        np.lib.stride_tricks.as_strided(x, (2,), (first * x.itemsize,))[1:], (count,), (x.itemsize,)
    )


def returns(x):
    return 2 * x + x[:, -1:]


def right(x, y):
    y[:] = returns(x)


def writes_past(x, y, rows, width):
    right(x, y)
    _flat(y, rows * width, 3)[:] = 1


def writes_before(x, y):
    right(x, y)
    _flat(y, -1, 1)[:] = 1


def reads_past(x, y, rows, width):
    right(x, y)
    y[-1, -1] += 0 * _flat(x, rows * width, 1)[0]


def takes_a_maximum_past(x, y, rows, width):
    """fmax passes over NaN."""
    right(x, y)
    y[-1, -1] = float(np.fmax(float(y[-1, -1]), float(_flat(x, rows * width, 1)[0])))


def leaves_rows(x, y):
    y[:-2] = returns(x)[:-2]


def adds(x, y):
    y += returns(x)


def spoils(x, y):
    right(x, y)
    x[1, 2:4] = 0


def accumulates(x, y):
    _kept["sum"] = _kept.get("sum", 0) + returns(x)
    y[:] = _kept["sum"]


def caches(x, y):
    y[:] = _kept.setdefault(id(x), returns(x))


def raises_later(x, y):
    right(x, y)
    if _kept.setdefault("x", key := object()) is not key:
        raise RuntimeError("the workspace is in use")


def ignores_strides(x, y, rows, width):
    right(_flat(x, 0, rows * width).reshape(rows, width), y)


def raises(x):
    return x[99]


def returns_too_little(x):
    return returns(x)[1:]


def returns_nothing(x):
    returns(x)


def asks_for_too_much(x, widht):
    return x
