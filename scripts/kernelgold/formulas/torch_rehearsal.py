"""Which of torch's operators keep rows apart."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from kernelgold.formulas.rehearsal import Library, Outline, Rehearsal, require
from kernelgold.formulas.steps import bound
from kernelgold.formulas.torch_formulas import DispatchMode, plain, torch_dtype, values_of
from kernelgold.formulas.tracing import Call
from kernelgold.numerics.formats import Array

_TORCH = Library(
    torch.is_tensor, values_of, lambda shape, dtype: torch.zeros(shape, dtype=dtype, device="cpu")
)
# Beside those that torch tags as pointwise.
_ANY_AXIS = set(
    """_to_copy copy fill zero masked_fill where hardtanh gelu silu softplus leaky_relu floor_divide alias
    detach permute transpose t unsqueeze stack constant_pad_nd mm bmm mv addmm addmv baddbmm native_layer_norm
    _fused_rms_norm zeros_like ones_like empty_like full_like""".split()  # noqa: SIM905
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


def _is_outline(word: Any) -> bool:
    return isinstance(word, Outline)


def _keeps_rows_apart(name: str, operator: Any, words: Any, options: Mapping[str, Any]) -> bool:
    outlines, constants = (bound((words, options), test)[0] for test in (_is_outline, torch.is_tensor))
    if name in _BATCHED:
        return all(x.axis == 0 < len(x.shape) - _BATCHED[name] for x in outlines)
    if name == "convolution":
        return outlines == [words[0]] and words[0].axis == 0
    if name in ("embedding", "index_select") and not _is_outline(words[0]):
        return True
    given = {one.name: one.default_value for one in operator._schema.arguments}
    given |= dict(zip(given, words, strict=False)) | dict(options)
    if name not in _ALONG_DIM or operator._overloadname == "other":
        return name in _ANY_AXIS or torch.Tag.pointwise in operator.tags or name in ("max", "min")
    # gather and scatter take a constant that is longer than their index, and read it by the row's place.
    has_rows = (x.ndim == len(o.shape) and x.shape[o.axis] > 1 for x in constants for o in outlines)
    return not any(has_rows) and not any(x.is_among(given.get("dim", given.get("dims"))) for x in outlines)


class _Operators(DispatchMode):
    """An outline's tensor has memory that is never touched."""

    def __init__(self, rehearsal: Rehearsal) -> None:
        super().__init__()
        self._rehearsal, self._outlines = rehearsal, WeakKeyDictionary[Any, Outline]()

    def tensor(self, outline: Outline) -> torch.Tensor:
        tensor = torch.empty(outline.shape, dtype=outline.dtype, device="cpu")
        self._outlines[tensor.untyped_storage()] = outline
        return tensor

    def outlined(self, words: Any) -> Any:
        tensors, with_tensors = bound(words, torch.is_tensor)
        return with_tensors(*(self._outlines.get(tensor.untyped_storage(), tensor) for tensor in tensors))

    def _sized(self, name: str, operator: Any, words: Any, options: Any) -> Outline | None:
        if name != "expand":  # a maker, whose sizes follow the tensor that it may take its dtype from
            at = int(name.startswith("new_"))
            like = [_TORCH.empty((), x.dtype) for x in words[:at]]
            words = operator(*like, (), *words[at + 1 :], **options), words[at]
            if "empty" in name:
                words[0].zero_()
        return self._rehearsal.broadcast(_TORCH, *words[:2])

    def follow(self, name: str, operator: Any, words: Any, options: Any) -> Any:
        rehearsal, (own, own_options) = self._rehearsal, self.outlined((list(words), options))
        if name == "expand" or name.removeprefix("new_") in _MAKERS:
            outline = self._sized(name, operator, own, own_options)
            return self.tensor(outline) if outline else operator(*words, **options)
        if not bound((own, own_options), _is_outline)[0]:
            return operator(*words, **options)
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
            rehearsal.through(_TORCH, str(operator), operator, own, own_options), _is_outline
        )
        is_in_place = name != _ATTENTION and operator._schema.is_mutable
        return words[0] if is_in_place else with_outlines(*map(self.tensor, outlines))

    def __torch_dispatch__(self, operator: Any, types: Any, words: Any = (), options: Any = None) -> Any:
        require(torch.Tag.inplace_view not in operator.tags and "out" not in (options := options or {}))
        with self:
            if (result := operator.decompose(*words, **options)) is not NotImplemented:
                return result
        return self.follow(operator.overloadpacket.__name__.removesuffix("_"), operator, words, options)


class _Functions(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, operators: _Operators) -> None:
        super().__init__()
        self._operators = operators

    def __torch_function__(self, function: Any, types: Any, words: Any = (), options: Any = None) -> Any:
        name, options = getattr(function, "__name__", ""), options or {}
        require(name not in _READERS or not _is_outline(self._operators.outlined(words[0])))
        if name != _ATTENTION:
            return function(*words, **options)
        with _disable_current_modes():
            return self._operators.follow(name, function, words, options)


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
    with torch.no_grad(), _Functions(operators), operators:
        returned = function(tensors)
    return operators.outlined(returned)
