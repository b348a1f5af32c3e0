"""Which of torch's operators keep rows apart."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast
from weakref import WeakKeyDictionary

import torch
from torch.utils._python_dispatch import _disable_current_modes

from kernelgold.formulas.rehearsal import Library, Outline, Rehearsal, is_outline, require
from kernelgold.formulas.steps import bound
from kernelgold.formulas.torch_tensors import WITHOUT_VALUES, DispatchMode, plain, torch_dtype, values_of
from kernelgold.formulas.tracing import Call
from kernelgold.numerics.formats import Array

_TORCH = Library(
    torch.is_tensor, values_of, lambda shape, dtype: torch.zeros(shape, dtype=dtype, device="cpu")
)
# Beside those that torch tags as pointwise.
_ANY_AXIS = set(
    """_to_copy copy fill zero masked_fill where hardtanh gelu silu softplus leaky_relu floor_divide alias
    detach permute transpose t unsqueeze stack constant_pad_nd mm _int_mm bmm mv addmm addmv baddbmm
    native_layer_norm _fused_rms_norm""".split()  # noqa: SIM905
)
_ALONG_DIM = set(
    """sum mean var std amax amin max min aminmax argmax argmin any all cumsum cummax cummin sort topk
    kthvalue logsumexp linalg_vector_norm _softmax _log_softmax glu slice select split split_with_sizes unbind
    squeeze cat flip roll gather scatter scatter_add index_select index_add index_copy
    index_fill""".split()  # noqa: SIM905
)
_ATTENTION = "scaled_dot_product_attention"
# With how many last axes each works along.
_BATCHED = {"tril": 2, "triu": 2, _ATTENTION: 2, "max_pool2d_with_indices": 2, "native_group_norm": 1}
_MAKERS = {"zeros", "ones", "empty", "full"}
_READERS = {"numpy", "tolist", "__array__", "__dlpack__", "data_ptr", "untyped_storage"}


def _keeps_rows_apart(name: str, operator: Any, args: Any, options: Mapping[str, Any]) -> bool:
    outlines, constants = (bound((args, options), test)[0] for test in (is_outline, torch.is_tensor))
    if name in _BATCHED:
        return all(x.axis == 0 < len(x.shape) - _BATCHED[name] for x in outlines)
    if name == "convolution":
        return outlines == [args[0]] and args[0].axis == 0
    if name in ("embedding", "index_select") and not is_outline(args[0]):
        return True
    given = {one.name: one.default_value for one in operator._schema.arguments}
    given |= dict(zip(given, args, strict=False)) | dict(options)
    if name not in _ALONG_DIM or operator._overloadname == "other":
        return name in _ANY_AXIS or torch.Tag.pointwise in operator.tags or name in ("max", "min")
    # gather and scatter take a constant that is longer than their index, and read it by the row's place.
    has_rows = (x.ndim == len(o.shape) and x.shape[o.axis] > 1 for x in constants for o in outlines)
    return not any(has_rows) and not any(x.is_among(given.get("dim", given.get("dims"))) for x in outlines)


def _is_alike(tensor: torch.Tensor, axis: int) -> bool:
    return bool(tensor.equal(tensor.narrow(axis, 0, 1).expand_as(tensor)))


class _Operators(DispatchMode):
    """An outline's tensor has memory that is never touched.

    All that needs no row's values is really computed, since the function may keep it for later calls.
    """

    def __init__(self, rehearsal: Rehearsal) -> None:
        super().__init__()
        self._rehearsal, self._outlines = rehearsal, WeakKeyDictionary[Any, Outline]()
        self._buffers = WeakKeyDictionary[Any, Outline]()  # constants that rows were written to, as matrices

    def tensor(self, outline: Outline) -> torch.Tensor:
        tensor = torch.empty(outline.shape, dtype=outline.dtype, device="cpu")
        self._outlines[tensor.untyped_storage()] = outline
        WITHOUT_VALUES.add(tensor.untyped_storage())
        return tensor

    def _outline(self, tensor: torch.Tensor) -> Any:
        if not (buffer := self._buffers.get(tensor.untyped_storage())):
            return self._outlines.get(tensor.untyped_storage(), tensor)
        spans, offset = list(zip(tensor.shape, tensor.stride(), strict=True)), tensor.storage_offset()
        axis = spans.index((buffer.shape[0], buffer.shape[1]))  # whose length and stride are the rows'
        others = [(size, stride) for at, (size, stride) in enumerate(spans) if at != axis]
        require(offset + sum((size - 1) * stride for size, stride in others) < buffer.shape[1])
        self._rehearsal.note(_TORCH, "part of", buffer, offset, others)
        return self._rehearsal.outline(tensor.shape, tensor.dtype, axis)

    def outlined(self, args: Any) -> Any:
        tensors, with_tensors = bound(args, torch.is_tensor)
        return with_tensors(*map(self._outline, tensors))

    def _for_each_row(self, constant: torch.Tensor, length: int, is_written: bool) -> Any:
        """The outline of one that gives every row the same values. Any other stays as it is."""
        rehearsal, shape = self._rehearsal, constant.shape
        axis = rehearsal.choose(a for a, n in enumerate(shape) if n == length and _is_alike(constant, a))
        if axis is None:
            return constant
        require(shape[axis] == length and _is_alike(constant, axis))
        if is_written:
            whole = constant.new_empty(0).set_(constant.untyped_storage()).view(length, -1)
            self._buffers[constant.untyped_storage()] = self._for_each_row(whole, length, is_written=False)
            return self._outline(constant)
        rehearsal.note(_TORCH, "for each row", constant.narrow(axis, 0, 1))
        return rehearsal.outline(shape, constant.dtype, axis)

    def follow(self, name: str, operator: Any, args: Any, options: Any) -> Any:
        if name.removeprefix("new_").removesuffix("_like") in _MAKERS:
            made = operator(*args, **options)
            return made.zero_() if "empty" in name else made
        rehearsal, (own, own_options) = self._rehearsal, self.outlined((list(args), options))
        if not (outlines := bound((own, own_options), is_outline)[0]):
            return operator(*args, **options)
        if name == "expand":
            return self.tensor(cast(Outline, rehearsal.broadcast(_TORCH, *own[:2])))
        is_in_place = name != _ATTENTION and operator._schema.is_mutable
        constants, with_constants = bound((own, own_options), torch.is_tensor)
        own, own_options = with_constants(
            *(self._for_each_row(x, outlines[0].length, is_in_place and x is args[0]) for x in constants)
        )
        if name in ("view", "_unsafe_view", "_reshape_alias"):
            return self.tensor(rehearsal.reshaped(own[0], own[1]))
        if name == "slice" and own[0].is_among(own[1:2] or 0):
            span = slice(*[*own[2:], None, None, None][:3])
            require(span.indices(own[0].length) == (0, own[0].length, 1))
            own = own[:1]
        elif name in ("index", "index_put"):
            own[1] = rehearsal.indices(_TORCH, own[0], own[1])
        else:
            require(_keeps_rows_apart(name, operator, own, own_options))
        if name == "native_group_norm":
            require(own[3] == own[0].length)
            own[3] = 0
        outlines, with_outlines = bound(
            rehearsal.through(_TORCH, str(operator), operator, own, own_options), is_outline
        )
        return args[0] if is_in_place else with_outlines(*map(self.tensor, outlines))

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), options: Any = None) -> Any:
        require(torch.Tag.inplace_view not in operator.tags and "out" not in (options := options or {}))
        with self:
            if (result := operator.decompose(*args, **options)) is not NotImplemented:
                return result
        return self.follow(operator.overloadpacket.__name__.removesuffix("_"), operator, args, options)

    def call(self, name: str, function: Any, args: Any, options: Any) -> Any:
        require(name not in _READERS or not is_outline(self.outlined(args[0])))
        if name != _ATTENTION:
            return function(*args, **options)
        with _disable_current_modes():
            return self.follow(name, function, args, options)


def rehearse(
    function: Call,
    rehearsal: Rehearsal,
    cut: Mapping[Any, tuple[tuple[int, ...], str]],
    whole: Mapping[Any, tuple[Array, str]],
) -> Any:
    """Returns what the function does, with outlines."""
    operators = _Operators(rehearsal)
    tensors = {key: plain(*given) for key, given in whole.items()}
    for key, (shape, dtype) in cut.items():
        tensors[key] = operators.tensor(rehearsal.outline(shape, torch_dtype(dtype), 0))
    return operators.outlined(operators.run(function, tensors))
