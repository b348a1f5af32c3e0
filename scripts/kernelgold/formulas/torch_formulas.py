"""Follow a torch function, operator by operator. Each result is rounded to its dtype.

The function really runs, which gives dtypes, shapes and shared memory. The values come from the steps.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakSet

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from kernelgold.formulas import operations
from kernelgold.formulas.memory import Store, View
from kernelgold.formulas.operations import NEAR_TIES, Operations
from kernelgold.formulas.steps import Result, Step, bound, unmodelled
from kernelgold.formulas.table import Operation, apply
from kernelgold.formulas.torch_composites import COMPOSITES, attention
from kernelgold.formulas.tracing import Call, Tracing
from kernelgold.numerics.formats import DOUBLE, SINGLE, Array
from kernelgold.system.errors import Refusal

# Of a plain run's inputs. Their own comes first, since a module may take on its input's dtype and keep it.
PLAIN_WIDTHS = ("", SINGLE, DOUBLE)
WITHOUT_VALUES = WeakSet[Any]()  # the storages of a rehearsal's outlines
_PRODUCTS = {"mm", "bmm", "mv", "dot"}
_MAKERS = set("zero zeros ones full empty empty_strided arange linspace eye scalar_tensor".split())  # noqa: SIM905


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _is_view(operator: Any) -> bool:
    is_unsafe = operator.overloadpacket.__name__ == "_unsafe_view"
    return bool(operator.is_view or torch.Tag.inplace_view in operator.tags or is_unsafe)


def values_of(tensor: torch.Tensor) -> Array:
    if tensor.is_complex():
        raise unmodelled("complex numbers")
    values: Array = (
        tensor.detach().to("cpu", torch.float64 if tensor.is_floating_point() else None, copy=True).numpy()
    )
    return values


def _tensor(values: Array) -> torch.Tensor:
    return torch.from_numpy(np.require(values, requirements=["C", "W"]))


class _Functions(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, operators: DispatchMode) -> None:
        super().__init__()
        self._operators = operators

    def __torch_function__(self, function: Any, types: Any, args: Any = (), options: Any = None) -> Any:
        return self._operators.call(getattr(function, "__name__", ""), function, args, options or {})


class DispatchMode(TorchDispatchMode):  # type: ignore[misc]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Skipping it would import it, which takes seconds."""
        return False

    def call(self, name: str, function: Any, args: Any, options: Any) -> Any:
        """For what does not reach the operators as itself."""
        return function(*args, **options)

    def run(self, function: Call, tensors: Mapping[Any, torch.Tensor]) -> Any:
        with _Functions(self), self:
            return function(tensors)


class _Operators(DispatchMode):
    def __init__(self, tracing: Tracing) -> None:
        super().__init__()
        self._tracing, self._within = tracing, ""  # the operator whose parts these are
        self.function = ""  # that the reference has called
        # The tensor keeps its address from being reused.
        self._stores: dict[int, tuple[Store, torch.Tensor]] = {}

    def _view(self, tensor: torch.Tensor) -> View:
        storage = tensor.untyped_storage()
        if storage in WITHOUT_VALUES:
            raise Refusal(
                "the reference keeps a tensor from an earlier call's inputs, so it cannot be judged"
            )
        store, owner = self._stores.get(storage._cdata, (None, tensor))
        if store and owner.dtype != tensor.dtype and store.step.inexact:
            raise unmodelled("a view of inexact values as another dtype")
        if store is None or owner.dtype != tensor.dtype:
            store = Store(Step(values_of(tensor.new_empty(0).set_(storage))))
            self._stores.setdefault(storage._cdata, (store, tensor))
        return View(store, tuple(tensor.shape), tensor.stride(), tensor.storage_offset())

    def step(self, tensor: torch.Tensor) -> Step:
        return self._view(tensor).read()

    def hold(self, tensor: torch.Tensor, step: Step) -> torch.Tensor:
        storage = tensor.untyped_storage()
        is_new = storage._cdata not in self._stores and storage.nbytes() == tensor.nbytes
        if is_new and tensor.is_contiguous() and step.value.shape == tuple(tensor.shape):
            self._stores[storage._cdata] = Store(step), tensor
        else:
            self._view(tensor).write(step)
        return tensor

    def _cast(self, step: Step, dtype: torch.dtype) -> Step:
        if not dtype.is_floating_point:
            return (
                step if step.value.dtype.name == _name(dtype) else operations.to_integer(step, _name(dtype))
            )
        return operations.cast(step, _name(dtype))

    def _part(self, name: str) -> str | None:
        """What to call this step, if a kernel in several stages might round it."""
        if not self._tracing.inspect_part:
            return None
        if self._within:
            return "what precedes the weight or bias" if name == "clone" else None
        return "each product" if name == "mul" and "mul" not in self.function else None

    def inspected(self, name: str, follow: Callable[[], Any], function: Any, args: Any, options: Any) -> Any:
        """What `follow` makes of a call of `function`. Its parts are inspected only for a diagnosis."""
        part = self._part(name)
        if not (inspect := self._tracing.inspect) or (self._within and not part):
            return follow()
        tensors, with_tensors = bound((args, options), torch.is_tensor)
        with _disable_current_modes():
            steps = [self.step(tensor) for tensor in tensors]

        def by_torch(at: int) -> Array:
            own, own_options = with_tensors(*(_tensor(step.value.copy()) for step in steps))
            if getattr(own_options.get("dtype"), "is_floating_point", False):
                own_options["dtype"] = torch.float64
            return values_of(bound(function(*own, **own_options), torch.is_tensor)[0][at])

        outer, self._within = self._within, self._within or name
        returned = follow()
        operation, self._within = f"torch's {self._within}", outer
        with _disable_current_modes():
            for at, one in enumerate(bound(returned, torch.is_tensor)[0]):
                step = self.step(one)
                if part and self._tracing.inspect_part:
                    kept = self._tracing.inspect_part(part, operation, step)
                else:
                    kept = inspect(operation, step, partial(by_torch, at))
                if kept is not step:
                    self.hold(one, kept)
        return returned

    def call(self, name: str, function: Any, args: Any, options: Any) -> Any:
        if name in ("numpy", "tolist", "__array__") and args[0].is_floating_point():
            raise unmodelled(f"{name.strip('_')}() on floats", "keep them in tensors")
        self.function = name
        if name != "scaled_dot_product_attention":
            return function(*args, **options)
        return self.inspected(name, partial(attention, *args, **options), function, args, options)

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), options: Any = None) -> Any:
        options, name = dict(options or {}), operator.overloadpacket.__name__
        if _is_view(operator) or "empty" in name:
            return self._follow(operator, args, options)
        return self.inspected(name, partial(self._follow, operator, args, options), operator, args, options)

    def _follow(self, operator: Any, args: Any, options: dict[str, Any]) -> Any:
        full_name = operator.overloadpacket.__name__
        name = full_name.removesuffix("_") if not full_name.endswith("__") else full_name
        if torch.Tag.nondeterministic_seeded in operator.tags or "out" in options:
            raise unmodelled(f"torch's {full_name}" + (" with `out`" if "out" in options else ""))
        with self:
            if name in COMPOSITES:
                result = COMPOSITES[name](*args, **options)
                return args[0].copy_(result) if name != full_name else result
            if (result := operator.decompose(*args, **options)) is not NotImplemented:
                return result
        if _is_view(operator):
            return operator(*args, **options)
        tensors, with_tensors = bound((args, options), torch.is_tensor)
        steps = [self.step(tensor) for tensor in tensors]
        if name in _PRODUCTS and args[0].is_floating_point():  # which most processors do slowly in 16 bits
            product = self._tracing.operations(args[0].dtype == torch.float64).matmul(*steps)
            return self.hold(
                _tensor(product.value).to(args[0].dtype, copy=True), self._cast(product, args[0].dtype)
            )
        real = operator(*args, **options)
        results = [
            one for one in (real if isinstance(real, list | tuple) else [real]) if torch.is_tensor(one)
        ]
        is_made = name.removeprefix("new_").removesuffix("_like") in _MAKERS
        if is_made or not any(
            [*(step.inexact for step in steps), *(one.is_floating_point() for one in results)]
        ):
            for one in results:
                self.hold(one, Step(values_of(one.zero_() if "empty" in name else one)))
            return real
        if not results:
            raise unmodelled(
                "item() or `if` on values that are not exact", "keep them in tensors, and use torch.where"
            )

        def native(*values: Array, at: int = 0) -> Array:
            wide = [_tensor(x.copy() if name != full_name else x) for x in values]
            own, own_options = with_tensors(*wide)
            made = operator(*own, **own_options)
            array: Array = (made[at] if isinstance(made, list | tuple) else made).numpy()
            return array

        by_tensor = dict(zip(map(id, tensors), steps, strict=True))
        given = [by_tensor.get(id(arg), arg) for arg in args]
        floats = [one for one in results if one.is_floating_point()] or tensors
        own = self._tracing.operations(any(one.dtype == torch.float64 for one in floats))
        for at, one in enumerate(results):
            if at and not one.is_floating_point():
                step = operations.stepwise(f"{name}'s indices", partial(native, at=at), steps, NEAR_TIES)
            else:
                step = _modelled(own, name, given, options, partial(native, at=at), steps)
            self.hold(one, self._cast(step, one.dtype))
        return real


def _modelled(
    own: Operations,
    name: str,
    args: Sequence[Any],
    options: Mapping[str, Any],
    native: Callable[..., Array],
    steps: list[Step],
) -> Step:
    """`args` has steps in place of tensors. `native` is the operator on the values of `steps`."""

    def arg(index: int, key: str, default: Any) -> Any:
        return args[index] if index < len(args) else options.get(key, default)

    def operands() -> list[Step]:
        a, b = (one if isinstance(one, Step) else own.constant(one) for one in args[:2])
        a, b = (b, a) if name == "rsub" else (a, b)
        alpha = arg(2, "alpha", 1)
        return [a, b if alpha == 1 else own.arithmetic(np.multiply, b, own.constant(alpha))]

    def terms() -> Step:
        """torch casts them to the sum's `dtype` first."""
        is_cast = steps[0].is_float and getattr(options.get("dtype"), "is_floating_point", False)
        return operations.cast(steps[0], _name(options["dtype"])) if is_cast else steps[0]

    if name in ("_to_copy", "copy"):
        return steps[-1]
    if name in ("sum", "mean"):
        add = own.total if name == "sum" else own.mean
        return add(terms(), arg(1, "dim", None) or None, arg(2, "keepdim", False))
    if name == "cumsum":
        return own.scan(terms(), args[1])
    adds = name in ("index_add", "scatter_add") or ("index_put" in name and arg(3, "accumulate", False))
    if (adds and options.get("alpha", 1) == 1) or name == "convolution":
        return _products(own, native, steps)
    if "reduce" in options and any(step.is_float for step in steps):
        raise unmodelled(f"torch's {name} with `reduce`")
    known = "floor_divide" if options.get("rounding_mode") else "sub" if name == "rsub" else name
    variant = f" with {', '.join(options)}" if any(options.values()) else ""
    return apply(own, Operation(known, native, steps, operands, variant), "torch's ")


def _products(own: Operations, native: Callable[..., Array], steps: list[Step]) -> Step:
    """Its integer arguments are places."""
    if any(step.inexact and not step.is_float for step in steps):
        raise unmodelled("places that are not exact", NEAR_TIES)

    def compute(*floats: Array) -> Array:
        left = iter(floats)
        return native(*(next(left) if step.is_float else step.value for step in steps))

    return own.products(compute, [step for step in steps if step.is_float])


def plain(values: Array, dtype: str) -> torch.Tensor:
    """An input as the function gets it."""
    return _tensor(values).to("cpu", torch_dtype(dtype) if values.dtype.kind == "f" else None, copy=True)


def torch_dtype(name: str) -> torch.dtype:
    """Of the numbers that an input is widened to, if torch lacks its own."""
    return torch.int8 if name.endswith("int4") else getattr(torch, name, torch.float32)


def trace(function: Call, inputs: Mapping[Any, tuple[Step, str]], tracing: Tracing) -> Any:
    """Returns what the function does, with a result for each tensor."""
    operators = _Operators(tracing)
    tensors = {key: operators.hold(plain(step.value, dtype), step) for key, (step, dtype) in inputs.items()}
    leaves, with_leaves = bound(operators.run(function, tensors), torch.is_tensor)
    return with_leaves(
        *(Result(operators.step(leaf), _name(leaf.dtype), leaf.dtype == torch.float64) for leaf in leaves)
    )


class _WideProducts(DispatchMode):
    """Most processors multiply matrices slowly in 16 bits."""

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), options: Any = None) -> Any:
        is_product = operator.overloadpacket.__name__ in (*_PRODUCTS, "addmm", "baddbmm")
        if is_product and not options and args[0].dtype in (torch.float16, torch.bfloat16):
            return operator(*(arg.float() for arg in args)).to(args[0].dtype)
        return operator(*args, **options or {})


def run(function: Call, inputs: Mapping[Any, tuple[Array, str]]) -> list[Array]:
    tensors = {key: plain(*given) for key, given in inputs.items()}
    return list(map(values_of, _WideProducts().run(function, tensors)))
