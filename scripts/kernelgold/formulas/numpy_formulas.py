"""Follow a NumPy function. It computes in float32 or float64, and a cast or `rounded` marks the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from kernelgold.formulas import operations
from kernelgold.formulas.array_like import ArrayLike
from kernelgold.formulas.memory import View
from kernelgold.formulas.operations import LAST_STEP, Operations
from kernelgold.formulas.steps import Result, Step, bound, moved, unmodelled, widened
from kernelgold.formulas.table import CHOICES, MOVES, Operation, apply
from kernelgold.formulas.tracing import Call, Tracing
from kernelgold.numerics.formats import DOUBLE, SINGLE, Array, numpy_dtype

PLAIN_WIDTHS = (DOUBLE, SINGLE, "")  # of a plain run's inputs; last their own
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
        return self._like(make(own), own.working)

    def marked(self, format: str) -> Traced:
        return self._made(self, lambda _: operations.rounding(self.step, format))

    def astype(self, dtype: Any, **_: object) -> Traced:
        to = numpy_dtype(dtype) if isinstance(dtype, str) else np.dtype(dtype)
        if "float" not in to.name:
            return self._like(operations.to_integer(self.step, to))
        return self._like(operations.cast(self.step, to.name), to)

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

    def item(self, *place: Any) -> Any:
        return self._plain("item()").item(*place)

    def tolist(self) -> Any:
        return self._plain("tolist()").tolist()

    def _plain(self, how: str) -> Array:
        if self.step.inexact:
            raise unmodelled(
                f"{how} on values that are not exact", "keep them in arrays, and choose with np.where"
            )
        return self.step.value

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        if self.step.is_float:
            remedy = "use astype, and np.zeros_like(x, shape=…) for an array to write into"
            raise unmodelled("np.asarray, np.array or a write into a plain array", remedy)
        return np.asarray(self._plain("np.asarray"), dtype)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self._plain("`if`"))

    def __float__(self) -> float:
        return float(self._plain("float()"))

    def __int__(self) -> int:
        return int(self._plain("int()"))

    def __index__(self) -> int:
        return self._plain("an index").__index__()

    def _inspected(
        self, name: str, follow: Callable[[], Any], function: Callable[..., Any], args: Any, options: Any
    ) -> Any:
        """What `follow` makes of a call of `function`. A view is left as it is."""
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
            operands = _promoted(args, options.get("dtype"))
            result = self._made(operands, lambda own: _applied(own, name, ufunc, operands))
        elif name == "add" and method in ("reduce", "accumulate"):
            result = self._computed("sum" if method == "reduce" else "cumsum", *args, **{"axis": 0} | options)
        elif method != "at" and (name in ("maximum", "minimum") or "float" not in args[0].dtype.name):
            result = self._moved(getattr(ufunc, method), *args, **options)
        else:
            raise unmodelled(
                f"np.{name}" + (f" with {', '.join(options)}" if method == "__call__" else f".{method}")
            )
        result = result.astype(options["dtype"]) if options.get("dtype") else result
        if out and isinstance(out[0], Traced):
            is_cast = not result.step.is_float or out[0].dtype == np.float32
            out[0]._view.write((result.astype(out[0].dtype) if is_cast else result).step)
            return out[0]
        if out and out[0] is not args[0]:
            raise unmodelled("a plain array as `out`")
        return result

    def _function(self, function: Any, args: Any, options: Any) -> Any:
        name = function.__name__
        if options.get("out") is not None or (
            name == "pad" and options.get("mode") in ("mean", "linear_ramp")
        ):
            raise unmodelled(f"np.{name} with {', '.join(options)}")
        if name in MOVES:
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
        if hasattr(self, f"_{name}"):
            return self._computed(name, *args, **options)
        leaves, compute = _on_values(function, args, options)
        if name not in CHOICES and not any(leaf.step.is_float for leaf in leaves):
            return self._moved(function, *args, **options)
        if name not in CHOICES:
            raise unmodelled(f"np.{name}")
        return self._like(_applied(self._operations(leaves), name, compute, leaves))

    def _computed(self, name: str, *args: Any, **options: Any) -> Any:
        dtype = options.pop("dtype", None)
        if unknown := options.keys() - _OPTIONS:
            raise unmodelled(f"np.{name} with {', '.join(unknown)}")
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
            raise unmodelled(f"np.linalg.norm with ord={ord}")
        return self._sum(x * x, axis, keepdims=keepdims) ** 0.5

    def _cumsum(self, x: Traced, axis: int | None = None) -> Traced:
        return self._made(x, lambda own: own.scan((x.flatten() if axis is None else x).step, axis or 0))

    def _round(self, x: Traced, decimals: int = 0) -> Traced:
        name = f"round to {decimals} decimals" if decimals else "round"
        return self._made(
            x, lambda _: operations.stepwise(name, partial(np.round, decimals=decimals), [x.step], LAST_STEP)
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
        raise unmodelled(f"a {type(arg).__name__} beside NumPy arrays")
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


def _applied(own: Operations, name: str, compute: Callable[..., Any], args: Sequence[Any]) -> Step:
    steps = [_step_of(own, arg) for arg in args]
    return apply(own, Operation(name, compute, steps, lambda: steps), "np.")


def trace(function: Call, inputs: Mapping[Any, tuple[Step, str]], tracing: Tracing) -> Any:
    """Returns what the function does, with a result for each array."""
    arrays = {
        key: Traced(View.of(step), tracing, numpy_dtype(dtype) if step.is_float else None)
        for key, (step, dtype) in inputs.items()
    }
    leaves, with_leaves = bound(
        function(arrays), lambda arg: isinstance(arg, Traced | np.ndarray | np.generic)
    )
    own = tracing.operations(is_double=True)
    return with_leaves(*(Result(_step_of(own, leaf), is_double=leaf.dtype == np.float64) for leaf in leaves))


def plain(values: Array, dtype: str) -> Array:
    """An input as the function gets it without the tracer."""
    return values.astype(numpy_dtype(dtype) if values.dtype.kind == "f" else values.dtype)


def run(function: Call, inputs: Mapping[Any, tuple[Array, str]]) -> list[Array]:
    return list(map(widened, function({key: plain(*given) for key, given in inputs.items()})))
