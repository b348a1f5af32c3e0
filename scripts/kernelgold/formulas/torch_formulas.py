"""Follow a torch function, operator by operator. Each result is rounded to its dtype.

The function really runs, which gives dtypes, shapes and shared memory. The values come from the steps.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

from kernelgold.formulas.memory import Store, View
from kernelgold.formulas.numpy_formulas import Traced, left
from kernelgold.formulas.operations import Operations, rounding
from kernelgold.formulas.steps import Result, Step, are_same, bound, derived
from kernelgold.formulas.torch_composites import COMPOSITES, DECOMPOSITIONS, attention, rounded_once
from kernelgold.formulas.torch_operators import KNOWN, ORDERINGS, CoreCall, base_name, cast
from kernelgold.formulas.torch_tensors import (
    PRODUCTS,
    WITHOUT_VALUES,
    DispatchMode,
    dtype_of,
    inputs_of,
    plain,
    real_view,
    tensor_of,
    values_of,
)
from kernelgold.formulas.tracing import Call, Tracing
from kernelgold.numerics.formats import DOUBLE, Array, numpy_dtype
from kernelgold.system.errors import Refusal

_MAKERS = set("zero zeros ones full empty empty_strided empty_permuted arange eye scalar_tensor".split())  # noqa: SIM905
_BY_BITS = {"nextafter", "hash_tensor", "histc"}  # whose results go by the format itself
_FROM_NUMPY = torch.from_numpy
_FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}


def _is_view(operator: Any) -> bool:
    is_unsafe = operator.overloadpacket.__name__ == "_unsafe_view"
    return bool(operator.is_view or torch.Tag.inplace_view in operator.tags or is_unsafe)


def _is_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def _makes(name: str) -> bool:
    return name.removeprefix("new_").removesuffix("_like") in _MAKERS


def _has_floats(tensors: Collection[torch.Tensor]) -> bool:
    return any(one.is_floating_point() or one.is_complex() for one in tensors)


class _Memory:
    """The step of each storage."""

    def __init__(self, tracing: Tracing) -> None:
        self._tracing = tracing
        # The tensor keeps its address from being reused.
        self._stores: dict[int, tuple[Store, torch.Tensor]] = {}
        self._casts: dict[int, str] = {}

    def view(self, tensor: torch.Tensor) -> View:
        if tensor.layout != torch.strided:
            raise Refusal("the reference uses a sparse tensor, which cannot be judged: make it dense")
        tensor = real_view(tensor)
        if (storage := tensor.untyped_storage()) in WITHOUT_VALUES:
            raise Refusal(
                "the reference keeps a tensor from an earlier call's inputs, so it cannot be judged"
            )
        store, owner = self._stores.get(storage._cdata, (None, tensor))
        whole = tensor.new_empty(0).set_(storage) if not store or owner.dtype != tensor.dtype else None
        if store and whole is not None:  # its bits are read as another dtype
            bits = plain(self._tracing.ledger.leave(store.step), dtype_of(owner)).flatten()
            whole = bits.view(torch.uint8)[: whole.nbytes].view(tensor.dtype)
        if whole is not None or not store:
            store = Store(Step(values_of(whole)))
            self._stores.setdefault(storage._cdata, (store, tensor))
        if (
            lacking := storage.nbytes() // tensor.element_size() - store.step.value.size
        ) > 0:  # it was resized
            store.step = derived(
                lambda values: np.pad(values.ravel(), (0, lacking)), [store.step], kind="move"
            )
        return View(store, tuple(tensor.shape), tensor.stride(), tensor.storage_offset())

    def step(self, tensor: torch.Tensor) -> Step:
        if tensor.is_conj() or tensor.is_neg():
            signs, stored = ([1, -1], tensor.conj()) if tensor.is_conj() else (-1, torch._neg_view(tensor))
            return derived(partial(np.multiply, signs), [self.step(stored)], kind="move")
        step = self.view(tensor).read()
        is_saved = self._casts and _is_backward() and tensor.untyped_storage()._cdata in self._casts
        return rounding(step, self._casts[tensor.untyped_storage()._cdata]) if is_saved else step

    def note_cast(self, tensor: torch.Tensor, to: torch.dtype | None) -> None:
        """What the forward pass casts to 16 bits, a kernel may have saved only so."""
        if to in (torch.float16, torch.bfloat16) and not _is_backward():
            self._casts[tensor.untyped_storage()._cdata] = str(to).removeprefix("torch.")

    def hold(self, tensor: torch.Tensor, step: Step) -> torch.Tensor:
        real, storage = real_view(tensor), tensor.untyped_storage()
        is_new = storage._cdata not in self._stores and storage.nbytes() == tensor.nbytes
        if is_new and real.is_contiguous() and step.value.shape == tuple(real.shape):
            self._stores[storage._cdata] = Store(step), real
        else:
            self.view(tensor).write(step)
        return tensor


class _Operators(DispatchMode):
    def __init__(self, tracing: Tracing) -> None:
        super().__init__()
        self._tracing, self.memory = tracing, _Memory(tracing)
        self._within = ""  # the operator whose parts these are, if they are inspected
        self._function = ""  # that the reference has called
        self._apart: list[Any] = []  # the operators that are being taken apart

    def _part(self, name: str) -> str | None:
        """What to call this step, if a kernel in several stages might round it."""
        if not self._tracing.inspect_part:
            return None
        if self._within:
            return "what precedes the weight or bias" if name == "clone" else None
        return "each product" if name == "mul" and "mul" not in self._function else None

    def inspected(self, name: str, follow: Callable[[], Any], function: Any, args: Any, options: Any) -> Any:
        """What `follow` makes of a call of `function`. Its parts are inspected only for a diagnosis."""
        part = self._part(name)
        if not (inspect := self._tracing.inspect) or (self._within and not part):
            return follow()
        tensors, with_tensors = bound((args, options), torch.is_tensor)
        with _disable_current_modes():
            steps = [self.memory.step(tensor) for tensor in tensors]

        def by_torch(at: int) -> Array:
            wide = (plain(step.value, DOUBLE) for step in steps)
            own, own_options = with_tensors(
                *(
                    torch.view_as_complex(x) if t.is_complex() else x
                    for x, t in zip(wide, tensors, strict=True)
                )
            )
            if getattr(own_options.get("dtype"), "is_floating_point", False):
                own_options["dtype"] = torch.float64
            return values_of(bound(function(*own, **own_options), torch.is_tensor)[0][at])

        outer, self._within = self._within, self._within or name
        try:
            returned, operation = follow(), f"torch's {self._within}"
        finally:
            self._within = outer
        with _disable_current_modes():
            for at, one in enumerate(bound(returned, torch.is_tensor)[0]):
                step = self.memory.step(one)
                if part and self._tracing.inspect_part:
                    kept = self._tracing.inspect_part(part, operation, step)
                else:
                    kept = inspect(operation, step, partial(by_torch, at))
                if kept is not step:
                    self.memory.hold(one, kept)
        return returned

    def from_numpy(self, array: Any) -> torch.Tensor:
        if not isinstance(array, Traced):
            return _FROM_NUMPY(array)
        with _disable_current_modes():
            return self.memory.hold(plain(array.step.value, array.dtype.name), array.step)

    def _to_numpy(self, name: str, tensor: torch.Tensor) -> Any:
        with _disable_current_modes():
            step, dtype = self.memory.step(tensor), dtype_of(tensor)
            if name == "numpy" and self._tracing.follows_numpy and not tensor.is_complex():
                return Traced(self.memory.view(tensor), self._tracing, numpy_dtype(dtype))
        array = left(step, DOUBLE if name == "tolist" else dtype, self._tracing)
        array = array[..., 0] + 1j * array[..., 1] if tensor.is_complex() else array
        return array.tolist() if name == "tolist" else array

    def call(self, name: str, function: Any, args: Any, options: Any) -> Any:
        self._function = name
        if name in ("numpy", "tolist", "__array__"):
            return self._to_numpy(name, args[0])
        if name.startswith("as_strided") and getattr(args[0], "has_another_layout", False):
            raise Refusal(
                f"the reference uses {name} on an input that is part of a larger storage: pass all of that"
            )
        if name in _FROM_DATA and args:
            arrays, with_arrays = bound(args[-1], lambda arg: isinstance(arg, Traced) or torch.is_tensor(arg))
            if isinstance(args[-1], Traced):
                made = function(*args[:-1], np.zeros(args[-1].shape, args[-1].dtype), **options)
                return made.copy_(self.from_numpy(args[-1]))
            if arrays and not torch.is_tensor(args[-1]):  # whose elements torch would read unseen
                plain_data = (self._to_numpy("", x) if torch.is_tensor(x) else np.asarray(x) for x in arrays)
                return function(*args[:-1], np.array(with_arrays(*plain_data)), **options)
        if name == "lstm":  # whose fused form has no float64
            with _replaced(torch.backends.mkldnn, "enabled", False):
                return function(*args, **options)
        if name != "scaled_dot_product_attention" or f"torch's {name}" in self._tracing.distrusted:
            return function(*args, **options)
        return self.inspected(name, partial(attention, *args, **options), function, args, options)

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), options: Any = None) -> Any:
        options, name = dict(options or {}), operator.overloadpacket.__name__
        if _is_view(operator) or "empty" in name:
            return self._follow(operator, args, options)
        return self.inspected(name, partial(self._follow, operator, args, options), operator, args, options)

    def _is_trusted(self, operator: Any) -> bool:
        return f"torch's {operator.overloadpacket.__name__}" not in self._tracing.distrusted

    def _in_parts(self, operator: Any, args: Any, options: Any, tensors: list[torch.Tensor]) -> Any:
        """NotImplemented for an operator that is to be taken whole."""
        name, is_complex = base_name(operator), any(one.is_complex() for one in tensors)
        parts = COMPOSITES.get(name) or (
            name not in KNOWN and not _makes(name) and DECOMPOSITIONS.get(operator)
        )
        if not parts or is_complex or (tensors and not _has_floats(tensors)):
            return NotImplemented
        is_saved = name == "_softmax" and args[0].requires_grad
        if is_saved or operator in self._apart or not self._is_trusted(operator):
            return NotImplemented
        self._apart.append(operator)
        try:
            with self:
                is_as_it_is = name in COMPOSITES or operator._schema.is_mutable
                return parts(*args, **options) if is_as_it_is else rounded_once(parts, *args, **options)
        except (RuntimeError, TypeError, ValueError, IndexError, AssertionError, ZeroDivisionError):
            return NotImplemented  # a table may not take all that its operator does
        finally:
            self._apart.pop()

    def _operations(self, tensors: Collection[torch.Tensor]) -> Operations:
        own = self._tracing.operations(any(dtype_of(one) == DOUBLE for one in tensors), _is_backward())
        return replace(own, intermediates="") if self._apart else own  # within an operator, none is stored

    def _really(self, operator: Any, args: Any, options: Any) -> tuple[Any, bool]:
        """Its results, and whether it drew random numbers, which it need not in this call."""
        if torch.Tag.nondeterministic_seeded not in operator.tags:
            return operator(*args, **options), False
        if seed := self._tracing.seed:
            torch.default_generator.manual_seed(seed + len(self._tracing.ledger.random))
        before, real = torch.get_rng_state(), operator(*args, **options)
        if has_drawn := bool(options.get("generator")) or not before.equal(torch.get_rng_state()):
            self._tracing.ledger.random.append(f"torch's {operator.overloadpacket.__name__}")
        return real, has_drawn

    def _whole(
        self, operator: Any, args: Any, options: Any, tensors: list[torch.Tensor], call: CoreCall
    ) -> Any:
        name, ledger, steps = base_name(operator), self._tracing.ledger, call.steps
        if name == "_local_scalar_dense" and not args[0].is_complex():
            return ledger.leave(steps[0]).item()
        if name in PRODUCTS and args[0].is_floating_point():  # which most processors do slowly in 16 bits
            product = (own := self._operations(tensors)).matmul(*steps)
            return self.memory.hold(plain(product.value, dtype_of(args[0])), cast(own, product, args[0]))
        real, has_drawn = self._really(operator, args, options)
        results = bound(real, torch.is_tensor)[0]
        is_exact = not any(step.inexact or step.quantisers for step in steps)
        if (
            has_drawn
            or _makes(name)
            or (is_exact and (name in _BY_BITS or not (_has_floats(results) or name in ORDERINGS)))
        ):
            for one in results:
                self.memory.hold(one, Step(values_of(one.zero_() if "empty" in name else one)))
            return real
        own = self._operations(results if _has_floats(results) else tensors)
        for at, one in enumerate(results):
            ledger.latest = None
            step = cast(own, call.step(own, at, one, self._is_trusted(operator)), one)
            if step.value.size != one.numel() and at and not step.is_float:  # for its backward pass, by dtype
                step = Step(values_of(one))
            self.memory.hold(one, step)
            if ledger.latest:
                ledger.latest.hints.append(values_of(one))
            if ledger.latest or not step.is_float:  # the function goes on with the trace's choice
                real_view(one).copy_(tensor_of(step.value))
        return real

    def _follow(self, operator: Any, args: Any, options: dict[str, Any]) -> Any:
        with self:
            if (returned := _in_other_words(operator, args, options)) is not NotImplemented:
                return returned
        if _is_view(operator):
            return operator(*args, **options)
        tensors = bound((args, options), torch.is_tensor)[0]
        call = CoreCall(operator, args, options, list(map(self.memory.step, tensors)))
        if base_name(operator) == "_to_copy" and args[0].requires_grad and not self._apart:
            self.memory.note_cast(args[0], options.get("dtype"))
        if (returned := self._in_parts(operator, args, options, tensors)) is NotImplemented:
            returned = self._whole(operator, args, options, tensors, call)
        for at, one in enumerate(bound(returned, torch.is_tensor)[0]):
            if self._apart or not call.narrow_within(one):
                continue
            if (step := self.memory.step(one)).inexact or not are_same(step.value, values_of(one)).all():
                own, is_allowed = self._operations([one]), self._tracing.rounds_within
                self.memory.hold(one, call.with_own_roundings(own, at, one, step, is_allowed))
        return returned


def _in_other_words(operator: Any, args: Any, options: dict[str, Any]) -> Any:
    """NotImplemented, unless the operator is only another way to call others."""
    if operator.namespace == "prims":
        return operator.impl_aten(*args, **options)
    if operator is torch.ops.aten._int_mm.default:  # which saturates on processors without VNNI
        return args[0].int() @ args[1].int()
    returned = NotImplemented if operator in DECOMPOSITIONS else operator.decompose(*args, **options)
    if returned is not NotImplemented or _is_view(operator):
        return returned
    if outs := [one.name for one in operator._schema.arguments if one.is_out]:
        made = operator.overloadpacket(*args, **{key: arg for key, arg in options.items() if key not in outs})
        pairs = zip(map(options.__getitem__, outs), bound(made, torch.is_tensor)[0], strict=True)
        written = tuple(out.resize_(x.shape).copy_(x) for out, x in pairs)
        return written[0] if len(written) == 1 else written
    name = base_name(operator)
    is_in_place = operator.overloadpacket.__name__ == f"{name}_" and hasattr(torch.ops.aten, name)
    if is_in_place and not (
        name in KNOWN or _makes(name) or torch.Tag.nondeterministic_seeded in operator.tags
    ):
        return args[0].copy_(getattr(torch.ops.aten, name)(*args, **options))
    return NotImplemented


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    usual = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, usual)


def trace(
    function: Call, inputs: Mapping[Any, tuple[Step, str]], tracing: Tracing, leaves: Collection[Any] = ()
) -> Any:
    """Returns what the function does, with a result for each tensor."""
    operators = _Operators(tracing)
    tensors = inputs_of({key: (step.value, dtype) for key, (step, dtype) in inputs.items()}, leaves)
    for key, tensor in tensors.items():
        operators.memory.hold(tensor, inputs[key][0])
    # No mode sees a call of from_numpy.
    with _replaced(torch, "from_numpy", operators.from_numpy), torch.random.fork_rng([], bool(tracing.seed)):
        results, with_results = bound(operators.run(function, tensors), torch.is_tensor)
    return with_results(
        *(Result(operators.memory.step(x), dtype_of(x), dtype_of(x) == DOUBLE) for x in results)
    )
