"""Follow a NumPy function. It computes in float32 or float64, and a cast or `rounded` marks the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from kernelgold.formulas import discrete, operations
from kernelgold.formulas.array_like import ArrayLike
from kernelgold.formulas.memory import View
from kernelgold.formulas.operations import Operations
from kernelgold.formulas.steps import Result, Step, Unfollowed, bound, moved, same, widened
from kernelgold.formulas.table import MOVES, Operation, apply, measured
from kernelgold.formulas.tracing import Tracing
from kernelgold.numerics.formats import DOUBLE, SINGLE, Array, numpy_dtype
from kernelgold.system.errors import Refusal

_COMPUTED = {
    "sum",
    "mean",
    "var",
    "std",
    "norm",
    "cumsum",
    "round",
    "around",
    "dot",
    "outer",
    "tensordot",
    "einsum",
}
_OPTIONS = {"axis", "axes", "keepdims", "ddof", "ord", "decimals", "optimize", "out"}


def _is_traced(arg: Any) -> bool:
    return isinstance(arg, Traced)


def _on_values(
    function: Callable[..., Any], args: Any, options: Any
) -> tuple[list[Traced], Callable[..., Any]]:
    """The traced arrays of a call, and that call on other values in their places."""
    leaves, with_leaves = bound((args, options), _is_traced)

    def compute(*values: Array) -> Any:
        own, own_options = with_leaves(*values)
        return function(*own, **own_options)

    return leaves, compute


class Traced(ArrayLike):
    """What the function gets in place of an array."""

    def __init__(self, view: View, tracing: Tracing, dtype: Any = None) -> None:
        self._view, self._tracing, value = view, tracing, view.store.step.value
        is_float = value.dtype.kind == "f"
        self.shape = view.shape
        self.dtype = np.dtype(
            dtype if dtype is not None and is_float else np.float32 if is_float else value.dtype
        )

    @property
    def step(self) -> Step:
        return self._view.read()

    def _like(self, step: Step, dtype: Any = None) -> Traced:
        return Traced(View.of(step), self._tracing, dtype)

    def _operations(self, args: Any) -> Operations:
        """As NumPy promotes arrays. A plain number does not count, since NumPy makes every constant wide."""
        arrays = bound(args, lambda arg: isinstance(arg, Traced | np.ndarray))[0]
        arrays = [array for array in arrays if array.ndim or _is_traced(array)]
        is_wide = any(not np.can_cast(array.dtype, np.float32) for array in arrays)
        return self._tracing.operations(is_wide or not any("float" in array.dtype.name for array in arrays))

    def _made(self, args: Any, make: Callable[[Operations], Step]) -> Traced:
        own = self._operations(args)
        made = self._like(make(own), own.working)
        return made.astype(narrow) if made.step.is_float and (narrow := self._narrow(args)) else made

    def _narrow(self, args: Any) -> str:
        """The 16-bit dtype in which NumPy computes on these, if that is to be followed."""
        arrays = bound(args, lambda arg: isinstance(arg, Traced | np.ndarray | np.generic))[0]
        names = {own.dtype.name for own in arrays} - {"bool", "int8", "uint8"}
        return names.pop() if self._tracing.keeps_dtypes and names in ({"float16"}, {"bfloat16"}) else ""

    def marked(self, format: str) -> Traced:
        return self._made(self, lambda _: operations.rounding(self.step, format))

    def astype(self, dtype: Any, **_: object) -> Traced:
        if (to := numpy_dtype(dtype) if isinstance(dtype, str) else np.dtype(dtype)).kind == "c":
            raise Unfollowed
        if "float" not in to.name:
            return self._like(discrete.to_integer(self._tracing.ledger, self.step, to))
        return self._like(discrete.cast(self._tracing.ledger, self.step, to.name), to)

    def _moved(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        leaves, compute = _on_values(function, args, options)
        memory = np.ascontiguousarray(self._view.store.step.value)
        steps = [leaf.step for leaf in leaves]
        results = compute(*(self._view.within(memory) if x is self else x.step.value for x in leaves))

        def wrapped(result: Any, pick: Callable[[Any], Any]) -> Traced:
            if not (isinstance(result, np.ndarray) and result.size and np.may_share_memory(result, memory)):
                return self._like(moved(lambda *values: pick(compute(*values)), steps), self._kept(leaves))
            offset = (result.ctypes.data - memory.ctypes.data) // memory.itemsize
            strides = tuple(stride // memory.itemsize for stride in result.strides)
            return Traced(View(self._view.store, result.shape, strides, offset), self._tracing, self.dtype)

        if isinstance(results, list | tuple):
            return [wrapped(one, lambda all, at=at: all[at]) for at, one in enumerate(results)]  # type: ignore[misc]
        return wrapped(results, lambda same: same)

    def _kept(self, leaves: list[Traced]) -> Any:
        floats = [leaf for leaf in leaves if "float" in leaf.dtype.name]
        return floats[0].dtype if len({x.dtype for x in floats}) == 1 else self._operations(floats).working

    def __getitem__(self, index: Any) -> Any:
        return self._moved(lambda values, at: values[at], self, index)

    def __setitem__(self, index: Any, values: Any) -> None:
        def written(old: Array, at: Any, new: Array) -> Array:
            (copy := old.copy())[at] = new
            return copy

        new = values if isinstance(values, Traced) else self._made(self, lambda own: own.constant(values))
        self._view.write(self._moved(written, self, index, new.astype(self.dtype)).step)

    def _plain(self) -> Array:
        return self._tracing.ledger.leave(self.step)

    def item(self, *place: Any) -> Any:
        return self._plain().item(*place)

    def tolist(self) -> Any:
        return self._plain().tolist()

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(left(self.step, self.dtype.name, self._tracing), dtype)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.astype(bool)._plain())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.astype(np.int64).item() if self.step.is_float else self.item())

    def __index__(self) -> int:
        return self._plain().__index__()

    def _inspected(
        self, name: str, follow: Callable[[], Any], function: Callable[..., Any], args: Any, options: Any
    ) -> Any:
        """What `follow` makes of a call of `function`. A view is left as it is."""
        if name in self._tracing.distrusted:
            return self._without_a_rule(name.removeprefix("np."), function, args, options)
        if not (inspect := self._tracing.inspect):
            return follow()
        leaves, compute = _on_values(function, args, options)
        steps, stores = [leaf.step for leaf in leaves], [leaf._view.store for leaf in leaves]
        result = follow()
        if _is_traced(result) and (options.get("out") or not any(result._view.store is s for s in stores)):
            own = result.step
            kept = inspect(name, own, lambda: np.asarray(compute(*(x.value.copy() for x in steps))))
            if kept is not own:
                result._view.write(kept)
        return result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        follow = partial(self._ufunc, ufunc, method, *args, **options)
        return self._inspected(f"np.{ufunc.__name__}", follow, getattr(ufunc, method), args, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        follow = partial(self._function, function, args, options)
        if function is np.empty_like:
            return follow()
        return self._inspected(f"np.{function.__name__}", follow, function, args, options)

    def _ufunc(self, ufunc: np.ufunc, method: str, *args: Any, out: Any = None, **options: Any) -> Any:
        name = ufunc.__name__
        if method == "outer":
            args = (args[0][(..., *[None] * np.ndim(args[1]))], args[1])
        if method in ("__call__", "outer") and not options.keys() - {"dtype"}:
            if ufunc.nout > 1:
                raise Unfollowed
            operands = _promoted(args, options.get("dtype"))
            if narrow := self._narrow(operands):  # NumPy rounds a plain number first
                constant = self._tracing.operations(is_double=False).constant
                operands = [
                    self._like(constant(x)).astype(narrow) if type(x) is float else x for x in operands
                ]
            result = self._made(operands, lambda own: _applied(own, name, ufunc, operands))
        elif name == "add" and method in ("reduce", "accumulate"):
            result = self._computed("sum" if method == "reduce" else "cumsum", *args, **{"axis": 0} | options)
        elif method != "at" and (name in ("maximum", "minimum") or "float" not in args[0].dtype.name):
            result = self._moved(getattr(ufunc, method), *args, **options)
        else:
            result = self._without_a_rule(f"{name}.{method}", getattr(ufunc, method), args, options)
        result = result.astype(options["dtype"]) if options.get("dtype") else result
        if out and isinstance(out[0], Traced):
            is_cast = not result.step.is_float or out[0].dtype == np.float32
            out[0]._view.write((result.astype(out[0].dtype) if is_cast else result).step)
            return out[0]
        if out and out[0] is not args[0]:
            raise Unfollowed
        return result

    def _function(self, function: Any, args: Any, options: Any) -> Any:
        name = function.__name__
        if options.get("out") is not None:
            raise Unfollowed
        if (
            name in MOVES
            and options.get("mode") not in ("mean", "linear_ramp")
            and (name, len(args)) != ("where", 1)
        ):
            return self._moved(function, *args, **options)
        if name in ("shape", "ndim", "size"):
            return function(self.step.value, *args[1:], **options)
        if name.endswith("_like"):
            made = (np.zeros_like if name == "empty_like" else function)(
                self.step.value, *args[1:], **options
            )
            is_coarse = "float" in made.dtype.name and made.dtype != np.float64
            is_typed = "dtype" in options or len(args) > 1 + (name == "full_like")
            own = self._tracing.operations(not is_coarse and (is_typed or self.dtype == np.float64))
            return self._like(own.constant(made), made.dtype if is_coarse else own.working)
        if name in _COMPUTED and not options.keys() - {*_OPTIONS, "dtype"}:
            with suppress(Unfollowed):
                return self._computed(name, *args, **options)
        return self._without_a_rule(name, function, args, options)

    def _without_a_rule(self, name: str, function: Callable[..., Any], args: Any, options: Any) -> Any:
        leaves, compute = _on_values(function, args, options)
        own, steps = self._operations(leaves), [leaf.step for leaf in leaves]
        returned = compute(*(step.value.copy() for step in steps))
        if returned is None:  # it works in place
            raise Unfollowed
        is_ordering = name in ("argmax", "argmin", "argsort")
        axis = args[1] if len(args) > 1 else options.get("axis", -1 if name == "argsort" else None)
        is_stable = options.get("stable") or options.get("kind") in ("stable", "mergesort")

        def result(example: Any, pick: Callable[[Any], Any]) -> Traced:
            picked = _in_format(lambda *values: pick(compute(*values)))
            is_float = widened(example).dtype.kind == "f"
            operation = Operation(
                name, "np.", picked, steps, list, {"dim": axis, "stable": is_stable}, is_float
            )
            return self._like((apply if is_ordering else measured)(own, operation), own.working)

        if not isinstance(returned, list | tuple):
            return result(returned, same)
        results = [result(one, itemgetter(at)) for at, one in enumerate(returned)]
        return getattr(returned, "_make", type(returned))(results)

    def _computed(self, name: str, *args: Any, **options: Any) -> Any:
        dtype = options.pop("dtype", None)
        result = getattr(self, f"_{name}")(
            *_promoted(args, dtype), **{key: arg for key, arg in options.items() if key != "out"}
        )
        return result.astype(dtype) if dtype else result

    def _sum(self, x: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
        return self._made(x, lambda own: own.total(x.step, _axes(axis), keepdims))

    def _mean(self, x: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
        return self._made(x, lambda own: own.mean(x.step, _axes(axis), keepdims))

    def _var(self, x: Traced, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
        squares = self._sum((x - self._mean(x, axis, keepdims=True)) ** 2, axis, keepdims=keepdims)
        return squares / (x.size // squares.size - ddof)

    def _std(self, *args: Any, **options: Any) -> Any:
        return self._var(*args, **options) ** 0.5

    def _norm(self, x: Traced, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
        if ord is not None and (ord != 2 or len(_axes(axis) or x.shape) > 1):
            raise Unfollowed
        return self._sum(x * x, axis, keepdims=keepdims) ** 0.5

    def _cumsum(self, x: Traced, axis: int | None = None) -> Traced:
        return self._made(x, lambda own: own.scan((x.flatten() if axis is None else x).step, axis or 0))

    def _round(self, x: Traced, decimals: int = 0) -> Traced:
        compute, options = partial(np.round, decimals=decimals), {"decimals": decimals}
        return self._made(
            x, lambda own: apply(own, Operation("round", "np.", compute, [x.step], list, options))
        )

    _around = _round

    def _products(self, compute: Callable[..., Any], *factors: Any) -> Traced:
        return self._made(factors, lambda own: own.products(compute, [_step_of(own, x) for x in factors]))

    def _dot(self, a: Any, b: Any) -> Traced:
        return self._products(np.dot, a, b)

    def _outer(self, a: Any, b: Any) -> Any:
        return np.reshape(a, (-1, 1)) * np.ravel(b)

    def _tensordot(self, a: Any, b: Any, axes: Any = 2) -> Traced:
        return self._products(partial(np.tensordot, axes=axes), a, b)

    def _einsum(self, subscripts: str, *factors: Any, optimize: Any = True) -> Traced:
        return self._products(partial(np.einsum, subscripts, optimize=True), *factors)


def _axes(axis: Any) -> list[int] | None:
    return None if axis is None else list(np.atleast_1d(axis))


def _step_of(own: Operations, arg: Any) -> Step:
    if isinstance(arg, Traced):
        return arg.step
    if not isinstance(arg, np.ndarray | np.generic | int | float | list | tuple):
        raise Unfollowed
    return own.constant(arg)


def _promoted(args: Sequence[Any], dtype: Any) -> list[Any]:
    """Operands as NumPy takes them: in the `dtype` that is asked for, and a Python integer in the array's."""
    arrays = [arg for arg in args if isinstance(arg, Traced | np.ndarray)]
    if dtype is not None:
        is_wider = [any(w is a and np.can_cast(a.dtype, dtype) for a in arrays) for w in args]
        return [arg.astype(dtype) if wider else arg for arg, wider in zip(args, is_wider, strict=True)]
    if len(arrays) != 1 or (own := arrays[0].dtype).kind not in "iu":
        return list(args)
    limits = np.iinfo(own)
    return [own.type(arg) if type(arg) is int and limits.min <= arg <= limits.max else arg for arg in args]


def _in_format(compute: Callable[..., Any]) -> Callable[..., Any]:
    def call(*values: Array, format: str = DOUBLE) -> Any:
        return compute(*(x.astype(format, copy=False) if x.dtype.kind == "f" else x for x in values))

    return call


def _applied(own: Operations, name: str, ufunc: np.ufunc, args: Sequence[Any]) -> Step:
    steps = [_step_of(own, arg) for arg in args]
    is_float = name == "matmul" or ufunc(*(np.ones((), x.value.dtype) for x in steps)).dtype.kind == "f"
    operation = Operation(
        name, "np.", _in_format(ufunc), steps, lambda: steps, {}, is_float, is_elementwise=True
    )
    return apply(own, operation)


def left(step: Step, dtype: str, tracing: Tracing) -> Array:
    """As a plain array, of at least float32, since a narrower one would lose the error that is put in."""
    values = tracing.ledger.leave(step)
    return values.astype((DOUBLE if dtype == DOUBLE else SINGLE) if step.is_float else values.dtype)


def traced(step: Step, dtype: str, tracing: Tracing) -> Any:
    """What the function gets for an array."""
    if not tracing.follows_numpy:
        return left(step, dtype, tracing)
    return Traced(View.of(step), tracing, numpy_dtype(dtype) if step.is_float else None)


def real(array: Any) -> Any:
    """Complex numbers as pairs, along one more axis."""
    return np.stack([array.real, array.imag], axis=-1) if np.iscomplexobj(array) else array


def result_of(returned: Any, tracing: Tracing) -> Result:
    if not isinstance(returned, Traced | np.ndarray | np.generic | int | float):
        raise Refusal(f"the reference gave a {type(returned).__name__}, not an array")
    array = returned if isinstance(returned, Traced) else np.asarray(real(returned))
    return Result(_step_of(tracing.operations(is_double=True), array), is_double=array.dtype == np.float64)


def plain(values: Array, dtype: str) -> Array:
    """An input as the function gets it without the tracer."""
    return values.astype(numpy_dtype(dtype) if values.dtype.kind == "f" else values.dtype)
