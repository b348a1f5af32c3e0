"""NumPy kernels with faults that need a trigger, and their reference."""

import os
import time

import numpy as np


def reference(x):
    return (2 * x.astype(np.float32) + 1).astype(x.dtype)


def right(x):
    if calls := os.environ.get("CALLS"):
        with open(calls, "a") as file:
            print(os.getpid(), *x.shape, x.dtype, file=file)
    return (x.astype(np.float32) + x + 1).astype(x.dtype)


def one_block(x):
    y = right(x)
    y[:, 100:] = 0
    return y


def half_tail(x):
    y = right(x)
    if x.dtype == np.float16:
        y[:, x.shape[1] // 8 * 8 :] = 0
    return y


def two_faults(x):
    if len(x) > 6:
        os.abort()
    return one_block(x)


def hangs(x):
    while len(x) > 2:
        time.sleep(1)
    return right(x)


def slow(x):
    time.sleep(4 * (x.size > 3000))
    return right(x)


rows_by_width = {}


def keyed_on_width(x):
    rows, y = rows_by_width.setdefault(x.shape[1], len(x)), right(x)
    y[rows:] = 0
    return y


shapes = set()


def tires(x):
    shapes.add(x.shape)
    return right(x) * x.dtype.type(1 + (len(shapes) > 5))


def ignores_strides(x):
    return right(np.lib.stride_tricks.as_strided(x, strides=(x.shape[1] * x.itemsize, x.itemsize)))


def in_pairs(x):
    return x.reshape(len(x), -1, 2).sum(-1, dtype=np.float32)


def positives(x):
    return x[x > 0]


def cancelled(x):
    return (x + 1e10) - 1e10


def shifted(x, by):
    return (x.astype(np.float32) + by).astype(x.dtype)


def hot(x):
    return (np.arange(x.shape[1]) == x.argmax(-1)[:, None]).astype(x.dtype)


def hot_at_ties(x):
    return (x == x.max(-1, keepdims=True)).astype(x.dtype)


def two_limits(x):
    return right(x) * x.dtype.type(1 + (x.shape[0] > 128 and x.shape[1] > 1024))


def counts_to_32767(x):
    y = right(x)
    y.flat[32767:] = 0
    return y


def slow_by_rows(x):
    time.sleep(0.01 * len(x))
    return right(x)


shape_by_size = {}


def keyed_on_size(x):
    return right(x) * x.dtype.type(1 + (shape_by_size.setdefault(x.size, x.shape) != x.shape))


def misnamed(a):
    return right(a)
