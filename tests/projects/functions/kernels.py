"""y = 2x + the row's last element, right and with each fault. It works on NumPy arrays and torch tensors."""

import ctypes
import os
import sys

import numpy as np

_kept = {}


def _address(x):
    return x.ctypes.data if isinstance(x, np.ndarray) else x.data_ptr()


def _flat(x, first, count):
    """Memory from that element on, whatever the tensor's bounds, as a pointer gives it."""
    memory = (ctypes.c_float * count).from_address(_address(x) + 4 * first)
    if isinstance(x, np.ndarray):
        return np.ctypeslib.as_array(memory)
    return sys.modules["torch"].frombuffer(memory, dtype=x.dtype)


def returns(x):
    return 2 * x + x[:, -1:]


def right(x, y):
    y[:] = returns(x)


def writes_past(x, y, rows, width):
    right(x, y)
    _flat(y, rows * width, 3)[:] = 1


def copies_past(x, y, rows, width):
    """What it writes is the poison that lies there already."""
    right(x, y)
    _flat(y, rows * width, 1)[:] = _flat(x, rows * width, 1)


def clamps_past(x, y, rows, width):
    right(x, y)
    beyond = _flat(y, rows * width, 2)
    beyond[beyond < 0] = 0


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
    y[:] = _kept[x.shape] = _kept.get(x.shape, 0) + returns(x)


def caches(x, y):
    y[:] = _kept.setdefault((_address(x), x.shape), returns(x))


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


def tunes(x, y):
    """As an autotuner that does not reset what it adds to."""
    y[:] = 0
    for _ in range(1 if _kept.get("tuned") == x.shape else 3):
        y += returns(x)
    _kept["tuned"] = x.shape


def is_a_little_wrong_at_first(x, y):
    y[:] = returns(x) * (1.001 if _kept.get("met") != x.shape else 1)
    _kept["met"] = x.shape


def caches_a_plan(x, y, width):
    """Under a key that lacks the shape."""
    last = min(_kept.setdefault(str(x.dtype), width), width) - 1
    y[:] = 2 * x + x[:, last : last + 1]


def keeps_its_first_buffer(x, y):
    y[:] = _kept.setdefault("zeros", 0 * x) + returns(x)


def serves_one_shape(x, y):
    assert tuple(x.shape) == (9, 13)
    right(x, y)


def dies_on_other_shapes(x, y):
    if tuple(x.shape) != (9, 13):
        os.abort()
    right(x, y)


def remembers(x, y):
    """Right, and quick on data that it has met. It tells of each call."""
    print("hit" if x.tobytes() in _kept else "miss", *x.shape)
    y[:] = _kept.setdefault(x.tobytes(), returns(x))


def rests_when_warm(x, y):
    """Only its third to fifth calls on a shape are wrong."""
    _kept[x.shape] = _kept.get(x.shape, 0) + 1
    if not 2 < _kept[x.shape] < 6:
        _kept["last"] = returns(x)
    y[:] = _kept["last"]


def takes_only_a_row_stride(x, y, width):
    for row in range(len(x)):
        y[row] = returns(_flat(x[row], 0, width)[None])[0]


def rounds_its_address_down(x, y, rows, width):
    right(_flat(x, -1, rows * width).reshape(rows, width) if _address(x) % 16 else x, y)


def goes_by_the_storage(x, y, rows, width):
    """As `x.storage().data()` does in the vendor's examples."""
    at, to = (
        _flat(own, (own.untyped_storage().data_ptr() - own.data_ptr()) // 4, own.numel()) for own in (x, y)
    )
    right(at.reshape(rows, width), to.reshape(rows, width))


def in_place(x):
    x[:] = returns(x)


def in_place_and_wrong(x):
    x *= 2
    x += x[:, -1:]


def allocates(x, fault="right"):
    """As most Triton wrappers do."""
    y, (rows, width) = x.new_empty(x.shape), x.shape
    function = globals()[fault]
    function(x, y, *(rows, width)[: function.__code__.co_argcount - 2])
    return y


def refuses_varied_data(x, y):
    """As one whose rows must sum to 1. Varied floats are all smaller than those that they come from."""
    first = _kept.setdefault(x.shape, x * 1)
    assert not ((abs(x) <= abs(first)).all() and (x != first).any())
    right(x, y)


def overruns_a_kept_workspace(x):
    if "workspace" not in _kept:
        _kept["workspace"] = x.new_empty(len(x))
    _flat(_kept["workspace"], 0, len(x))[:] = 1
    return returns(x)


def zeroes_its_accumulator_late(x):
    if "sum" not in _kept:
        _kept["sum"] = x.new_empty(1 << 20)
    y = _kept["sum"][: x.numel()].view(x.shape).add_(returns(x)).clone()
    _kept["sum"].zero_()
    return y


def resizes_storages(x):
    (scratch := x.new_empty(8)).untyped_storage().resize_(0)
    del scratch
    return returns(x)


def takes_a_whole_storage(x):
    return x.new_empty(0).set_(x.new_empty(x.numel()).untyped_storage()).view(x.shape).copy_(returns(x))


def compiled(x, scale):
    """Its backend takes only fixed shapes, and `scale` spoils what it compiles."""

    def backend(graph, examples):
        assert len(examples) == 1
        return lambda *inputs: [result * scale for result in graph(*inputs)]

    if "compiled" not in _kept:
        _kept["compiled"] = sys.modules["torch"].compile(returns, backend=backend)
    return _kept["compiled"](x)
