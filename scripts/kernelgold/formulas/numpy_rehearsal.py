"""Which of NumPy's operations keep rows apart."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from kernelgold.formulas.array_like import ArrayLike
from kernelgold.formulas.numpy_formulas import plain
from kernelgold.formulas.rehearsal import Entangled, Library, Outline, Rehearsal, is_outline, require
from kernelgold.formulas.steps import bound
from kernelgold.formulas.tracing import Call
from kernelgold.numerics.formats import Array, numpy_dtype

_NUMPY = Library(lambda arg: isinstance(arg, np.ndarray | np.generic), np.asarray, np.zeros)
_ANY_AXIS = set(
    """clip nan_to_num copy round around transpose swapaxes moveaxis expand_dims stack pad dot tensordot outer
    zeros_like ones_like empty_like full_like""".split()  # noqa: SIM905
)
# Where `axis` stands among the arguments, and its default.
_ALONG: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys(
        ("sum", "mean", "var", "std", "cumsum", "prod", "any", "all", "flip", "squeeze"), (1, None)
    ),
    **dict.fromkeys(("max", "min", "amax", "amin", "nanmax", "nanmin", "argmax", "argmin"), (1, None)),
    **dict.fromkeys(("norm", "roll", "repeat", "take"), (2, None)),
    **dict.fromkeys(("sort", "argsort"), (1, -1)),
    **dict.fromkeys(("split", "array_split"), (2, 0)),
    "take_along_axis": (2, -1),
    "concatenate": (1, 0),
}


def _keeps_rows_apart(name: str, args: Any, options: Mapping[str, Any]) -> bool:
    outlines = bound((args, options), is_outline)[0]
    if name in _ALONG:
        at, usual = _ALONG[name]
        axes = args[at] if at < len(args) else options.get("axis", usual)
        return not any(x.is_among(axes) for x in outlines)
    if name == "einsum":
        terms = args[0].replace(" ", "").partition("->")[0].split(",")
        letters = {(term[0], x.axis) for term, x in zip(terms, args[1:], strict=True) if is_outline(x)}
        return len(letters) == 1 and letters.pop()[1] == 0
    is_flattened = name == "outer" and any(len(x.shape) > 1 for x in outlines)
    return (name in _ANY_AXIS and not is_flattened) or (name == "where" and len(args) == 3)


class _Outlined(ArrayLike):
    def __init__(self, rehearsal: Rehearsal, outline: Outline) -> None:
        self._rehearsal = rehearsal
        self.outline = outline
        self.shape = outline.shape
        self.dtype = outline.dtype

    def through(self, name: str, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        returned = self._rehearsal.through(_NUMPY, name, function, *_unwrapped((args, options)))
        outlines, with_outlines = bound(returned, is_outline)
        return with_outlines(*(_Outlined(self._rehearsal, outline) for outline in outlines))

    def marked(self, format: str) -> Any:
        return self.through(f"rounded to {format}", np.copy, self)

    def astype(self, dtype: Any, **_: object) -> Any:
        return self.through(
            "astype", np.ndarray.astype, self, numpy_dtype(dtype) if isinstance(dtype, str) else dtype
        )

    def index(self, x: Any, index: Any, *values: Any) -> Any:
        """Read `x` there, or write these values."""
        x, items = _unwrapped((x, list(index) if isinstance(index, tuple) else [index]))
        items = [np.asarray(item) if isinstance(item, list) else item for item in items]
        for at in (at for at, item in enumerate(items) if item is ...):
            items[at : at + 1] = [slice(None)] * (len(x.shape) + 1 - sum(item is not None for item in items))
            break
        checked = iter(self._rehearsal.indices(_NUMPY, x, [item for item in items if item is not None]))
        index = tuple(None if item is None else next(checked) for item in items)
        return self.through("index", _written if values else np.ndarray.__getitem__, x, index, *values)

    def __getitem__(self, index: Any) -> Any:
        return self.index(self, index)

    def __setitem__(self, index: Any, values: Any) -> None:
        self.index(self, index, values)

    def __array__(self, *_: Any, **__: Any) -> Array:
        raise Entangled

    def __bool__(self) -> bool:
        raise Entangled

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        is_along = method in ("reduce", "accumulate") and not self.outline.is_among(options.get("axis", 0))
        require(method in ("__call__", "outer") or is_along)
        return self.through(f"{ufunc.__name__}.{method}", getattr(ufunc, method), *args, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        name, rehearsal, (own, own_options) = function.__name__, self._rehearsal, _unwrapped((args, options))
        if name in ("shape", "ndim", "size"):
            return function(np.broadcast_to(False, self.shape), *args[1:], **options)
        if name in ("reshape", "ravel") and len(args) + len(options) == 1 + (name == "reshape"):
            return _Outlined(rehearsal, rehearsal.reshaped(own[0], [*own[1:], *options.values(), -1][0]))
        if name == "broadcast_to":
            made, shape = own[0], args[1]
        elif name.endswith("_like") and (shape := options.get("shape")) is not None:
            maker = np.zeros_like if name == "empty_like" else function
            made = maker(np.zeros((), self.dtype), *args[1:], **options | {"shape": ()})
        else:
            require(_keeps_rows_apart(name, own, own_options))
            return self.through(name, function, *args, **options)
        outline = rehearsal.broadcast(_NUMPY, made, np.atleast_1d(shape).tolist())
        return _Outlined(rehearsal, outline) if outline else np.broadcast_to(made, shape).copy()


class _Table(np.ndarray[Any, Any]):
    """An input that is not cut, in which the rows may look things up."""

    def __getitem__(self, index: Any) -> Any:
        outlined = bound(index, lambda arg: isinstance(arg, _Outlined))[0]
        return outlined[0].index(np.asarray(self), index) if outlined else super().__getitem__(index)

    def take(self, indices: Any, *args: Any, **options: Any) -> Any:
        if isinstance(indices, _Outlined):
            return indices.through("take", np.take, np.asarray(self), indices, *args, **options)
        return super().take(indices, *args, **options)


def _written(x: Array, index: Any, values: Any) -> Array:
    x[index] = values
    return x


def _unwrapped(args: Any) -> Any:
    leaves, with_leaves = bound(args, lambda arg: isinstance(arg, _Outlined))
    return with_leaves(*(leaf.outline for leaf in leaves))


def rehearse(
    function: Call,
    rehearsal: Rehearsal,
    cut: Mapping[Any, tuple[tuple[int, ...], str]],
    whole: Mapping[Any, tuple[Array, str]],
) -> Any:
    """Returns what the function does, with outlines."""
    outlined = partial(_Outlined, rehearsal)
    arrays: dict[Any, Any] = {key: plain(*given).view(_Table) for key, given in whole.items()}
    arrays |= {
        key: outlined(rehearsal.outline(shape, numpy_dtype(dtype), 0)) for key, (shape, dtype) in cut.items()
    }
    return _unwrapped(function(arrays))
