"""The plain aclnn operators that the tests need. A parameter without a type is a tensor, scalar or list."""

import os

import numpy as np

from stand_in.habits import product, store
from stand_in.tensors import DTYPES, Enum, at, require, wide


def _unary(function, name=""):
    return lambda x, out: store(out, function(wide(x)), name)


def _binary(function):
    return lambda a, b, out: store(out, function(wide(a), wide(b)))


def _in_place(function):
    return lambda a, b: store(a, function(wide(a), wide(b)))


def InplaceCopy(out, x):
    is_fp8 = "float8" in out.dtype.name + x.dtype.name
    is_950 = "950" in os.environ.get("STAND_IN_CHIP", "")
    require(out.dtype == x.dtype or is_950 or not is_fp8, "only the 950 casts float8")
    if out.dtype == x.dtype:
        out[...] = x
    else:
        store(out, wide(x))


def Cast(x, dtype: Enum, out):
    require(out.dtype == DTYPES[dtype], "the output has another dtype")
    InplaceCopy(out, x)


def InplaceZero(out):
    out[...] = 0


def InplaceOne(out):
    out[...] = 1


def InplaceFillScalar(out, value):
    store(out, value)


def InplaceMaskedFillScalar(out, mask, value):
    store(out, np.where(mask, value, wide(out)))


def Add(a, b, alpha, out):
    store(out, wide(a) + alpha * wide(b))


def Sub(a, b, alpha, out):
    Add(a, b, -alpha, out)


def InplaceAdd(a, b, alpha):
    Add(a, b, alpha, a)


def InplaceTanh(x):
    store(x, np.tanh(wide(x)))


def RemainderTensorScalar(a, b, out):
    require(a.dtype.itemsize > 2 or a.dtype.kind not in "iu", f"it takes no {a.dtype}")
    store(out, wide(a) % b)


Adds, Subs, InplaceAdds = Add, Sub, InplaceAdd
RemainderTensorTensor = RemainderTensorScalar
Exp, Rsqrt, Reciprocal = (
    _unary(np.exp, "exp"),
    _unary(lambda x: x**-0.5, "rsqrt"),
    _unary(np.reciprocal, "reciprocal"),
)
Mul = Muls = _binary(np.multiply)
Div = Divs = _binary(np.divide)
FloorDivide = FloorDivides = _binary(np.floor_divide)
InplaceMul = InplaceMuls = _in_place(np.multiply)
InplaceDiv = InplaceDivs = _in_place(np.divide)
GtTensor = GtScalar = _binary(np.greater)
GeTensor = GeScalar = _binary(np.greater_equal)
LtTensor = LtScalar = _binary(np.less)
LeTensor = LeScalar = _binary(np.less_equal)
BitwiseOrTensor = BitwiseOrScalar = _binary(np.bitwise_or)
Max, Min = _unary(np.max), _unary(np.min)


def Matmul(a, b, out, precision: bool):
    store(out, product(a, b))


Mm = BatchMatMul = Matmul


def Cat(parts, axis: int, out):
    store(out, np.concatenate(list(map(wide, parts)), axis))


def Stack(parts, axis: int, out):
    store(out, np.stack(list(map(wide, parts)), axis))


def Softmax(x, axis: int, out):
    store(out, np.exp(wide(x) - np.logaddexp.reduce(wide(x), axis, keepdims=True)))


def LogSumExp(x, axes, keeps: bool, out):
    store(out, np.logaddexp.reduce(wide(x), *axes, keepdims=bool(keeps)))


def ReduceSum(x, axes, keeps: bool, dtype: Enum, out):
    store(out, wide(x).sum(tuple(axes) or None, keepdims=bool(keeps)))


def Any(x, axes, keeps: bool, out):
    store(out, wide(x).any(tuple(axes) or None, keepdims=bool(keeps)))


def Cumsum(x, axis: int, dtype: Enum, out):
    store(out, wide(x).cumsum(axis))


def Sort(x, stable: bool, axis: int, descending: bool, values, indices):
    store(indices, np.argsort(-wide(x) if descending else wide(x), axis, kind="stable"))
    values[...] = np.take_along_axis(x, indices, axis)


def Bincount(x, weights, least: int, out):
    store(out, np.bincount(x, weights, least))


def Nonzero(x, out):
    found = np.argwhere(x)
    out[: len(found)], at(out.shape_at, np.int64, [2])[:] = found, found.shape


def _index(indices):
    return tuple(slice(None) if own is None else np.asarray(own) for own in indices)


def Index(x, indices, out):
    out[...] = x[_index(indices)]


def IndexPutImpl(x, indices, values, accumulates: bool, unsafe: bool):
    require(not accumulates, "the stand-in does not accumulate")
    x[_index(indices)] = values


def RepeatInterleave(x, repeats, size: int, out):
    out[...] = np.repeat(x, repeats)


def RepeatInterleaveIntWithDim(x, repeats: int, axis: int, size: int, out):
    out[...] = np.repeat(x, repeats, axis)
