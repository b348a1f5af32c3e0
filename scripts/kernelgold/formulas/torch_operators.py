"""Translate a call of one of torch's core operators for the table of rules."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from kernelgold.formulas import discrete
from kernelgold.formulas.measuring import Measured
from kernelgold.formulas.operations import Operations
from kernelgold.formulas.steps import Step, bound
from kernelgold.formulas.table import MOVES, RULES, Operation, apply, measured
from kernelgold.formulas.torch_composites import DECOMPOSITIONS
from kernelgold.formulas.torch_tensors import (
    PRODUCTS,
    dtype_of,
    plain,
    real_view,
    tensor_of,
    torch_dtype,
    values_of,
    with_strides,
)
from kernelgold.numerics.formats import DOUBLE, Array

ORDERINGS = {"argmax": "argmax", "max": "argmax", "argmin": "argmin", "min": "argmin"}
ORDERINGS |= {"sort": "argsort", "topk": "argtopk"}
KNOWN = {*RULES, "_to_copy", "copy", "sum", "mean", "cumsum", "rsub"}
_ROUND_ONCE = {*MOVES, *PRODUCTS, "_to_copy", "addmm", "baddbmm"} - {
    "index_put",
    "_index_put_impl",
    "scatter",
}


@cache
def base_name(operator: Any) -> str:
    """That of an operator in place is its usual form's."""
    name: str = operator.overloadpacket.__name__
    name = name if operator.namespace == "aten" else f"{operator.namespace}::{name}"
    return name if name.endswith("__") else name.removesuffix("_")


def _is_dtype(arg: Any) -> bool:
    return isinstance(arg, torch.dtype)


@cache
def _defaults(operator: Any) -> dict[str, Any]:
    return {one.name: one.default_value for one in operator._schema.arguments}


class CoreCall:
    """`steps` are those of its tensors."""

    def __init__(
        self, operator: Any, args: Sequence[Any], options: Mapping[str, Any], steps: list[Step]
    ) -> None:
        self._operator, self._name, self.steps = operator, base_name(operator), steps
        tensors, self._with_tensors = bound((args, options), torch.is_tensor)
        self._dtypes = list(map(dtype_of, tensors))
        self._strides = [tensor.stride() for tensor in tensors]
        self._are_complex = [tensor.is_complex() for tensor in tensors]
        own, own_options = self._with_tensors(*steps)
        self._names_dtypes, defaults = bool(bound((args, options), _is_dtype)[0]), _defaults(operator)
        self._args, self._given = own, defaults | dict(zip(defaults, own, strict=False)) | own_options

    def _result(self, tensors: Sequence[torch.Tensor], at: int, to: torch.dtype | None = None) -> Array:
        """`to` takes the place of each dtype of floats among its arguments."""

        def changed(dtype: torch.dtype) -> torch.dtype:
            return (
                (to.to_complex() if dtype.is_complex else to if dtype.is_floating_point else dtype)
                if to
                else dtype
            )

        pairs = zip(tensors, self._are_complex, strict=True)
        given = self._with_tensors(*(torch.view_as_complex(x) if is_so else x for x, is_so in pairs))
        if self._names_dtypes:
            dtypes, with_dtypes = bound(given, _is_dtype)
            given = with_dtypes(*map(changed, dtypes))
        made = self._operator(*given[0], **given[1])
        made = made if torch.is_tensor(made) else bound(made, torch.is_tensor)[0][at]
        is_wide = made.dtype == torch.float64 or not (made.is_floating_point() or made.is_complex())
        array: Array = made.detach().resolve_neg().numpy() if is_wide else values_of(made)
        return array

    def _native(self, *values: Array, at: int, format: str = DOUBLE) -> Array:
        """The operator itself, with all floats in that format."""
        shares = format == DOUBLE and self._name in RULES and not self._operator._schema.is_mutable
        return self._result(
            [tensor_of(x) if shares else plain(x, format) for x in values], at, torch_dtype(format)
        )

    def _as_called(self, *values: Array, at: int, format: str) -> Array:
        """On the call's own strides, which torch's code goes by. Unless in float64, on its own dtypes too."""
        tensors = [
            plain(x, DOUBLE if format == DOUBLE else own) for x, own in zip(values, self._dtypes, strict=True)
        ]
        tensors = tensors if any(self._are_complex) else list(map(with_strides, tensors, self._strides))
        return self._result(tensors, at, torch.float64 if format == DOUBLE else None)

    def _operands(self, own: Operations) -> list[Step]:
        a, b = (one if isinstance(one, Step) else own.constant(one) for one in self._args[:2])
        a, b = (b, a) if self._name == "rsub" else (a, b)
        alpha = self._given.get("alpha", 1)
        return [a, b if alpha == 1 else own.arithmetic(np.multiply, b, own.constant(alpha))]

    def _sum(self, own: Operations, result: torch.Tensor) -> Step:
        """torch casts the terms to the sum's `dtype` first."""
        terms, dim = self.steps[0], self._given.get("dim")
        if self._given.get("dtype") or not terms.is_float:
            terms = cast(own, terms, result)
        if self._name == "cumsum":
            return own.scan(terms, dim) if terms.value.ndim else terms
        return (own.total if self._name == "sum" else own.mean)(
            terms, dim or None, self._given.get("keepdim", False)
        )

    def _known_as(self, is_float: bool, at: int) -> str:
        name, given = self._name, self._given
        if name == "_softmax":
            return "saved_softmax"
        if name in ORDERINGS and (at or name.startswith("arg")):
            return ORDERINGS[name]
        if at and not is_float:
            return f"{name}'s indices"
        if given.get("accumulate") or given.get("reduce") in ("add", "sum"):
            is_a_sum = given.get("include_self", True) and "value" not in given and "segment" not in name
            return "scatter_add" if is_a_sum else f"{name} with a sum"
        if isinstance(given.get("reduce"), str):
            return f"{name} with {given['reduce']}"
        if mode := given.get("rounding_mode"):
            return f"{mode}_divide"
        return "sub" if name == "rsub" else name

    def narrow_within(self, result: torch.Tensor) -> str:
        """The 16-bit dtype to which torch may round on the way to that result, beside its last rounding."""
        is_plain = (
            self._name in ("add", "sub", "mul") and self._given.get("alpha", 1) == 1 and len(self.steps) == 2
        )
        if is_plain or self._name in _ROUND_ONCE or not result.is_floating_point():
            return ""
        dtypes = [dtype_of(result), *(() if self._name in KNOWN else self._dtypes)]
        return next((dtype for dtype in dtypes if dtype in ("float16", "bfloat16")), "")

    def with_own_roundings(
        self, own: Operations, at: int, result: torch.Tensor, step: Step, is_allowed: bool
    ) -> Step:
        measured = Measured(own, f"torch's {self._name}", partial(self._as_called, at=at), self.steps)
        is_a_function = torch.Tag.pointwise in self._operator.tags and self._operator not in DECOMPOSITIONS
        return measured.within(
            step, self.narrow_within(result), dtype_of(result), is_allowed, not is_a_function
        )

    def step(self, own: Operations, at: int, result: torch.Tensor, is_trusted: bool) -> Step:
        """Of that result, before its last rounding."""
        dtype, is_float = dtype_of(result), real_view(result.detach().resolve_conj()).is_floating_point()
        is_real = not (result.is_complex() or any(self._are_complex))
        if self._name in ("_to_copy", "copy") and result.is_complex() == self._are_complex[-1]:
            return self.steps[-1]
        is_trusted &= "softmax" not in self._name or bool(result.ndim and result.numel())
        if self._name in ("sum", "mean", "cumsum") and is_real and is_trusted:
            return self._sum(own, result)
        operation = Operation(
            self._known_as(is_float, at),
            "torch's ",
            partial(self._native, at=at),
            self.steps,
            partial(self._operands, own),
            self._given,
            is_float,
            is_elementwise=is_real and torch.Tag.pointwise in self._operator.tags,
            narrow=dtype if dtype in ("float16", "bfloat16") and is_real else "",
        )
        return (apply if is_real and is_trusted else measured)(own, operation)


def cast(own: Operations, step: Step, like: torch.Tensor) -> Step:
    if "float" in (dtype := dtype_of(like)):
        return discrete.cast(own.ledger, step, dtype)
    return step if step.value.dtype.name == dtype else discrete.to_integer(own.ledger, step, dtype)
