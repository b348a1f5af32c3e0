"""A guarded call with its backward pass, as one more call whose results include the gradients."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

import numpy as np

from kernelgold.formulas.blocks import untraced
from kernelgold.formulas.holdings import copy_of
from kernelgold.rank.gradients import Backward, Tensors, gradient_name, has_gradient
from kernelgold.system.errors import Refusal
from kernelgold.trial.guarded_call import GuardedCall
from kernelgold.trial.plain_call import call_with, matched

# With a usual seed the gradient could equal a test's input. This one gives a loss the gradient -1.17.
_SEED = 0x6772_6164


def wanted_of(call: GuardedCall) -> list[str]:
    """The arguments whose gradients are judged."""
    for name in call.args.out_of_reach:
        raise Refusal(f"{name} holds a tensor with requires_grad, and cannot be copied: pass that tensor")
    if not (wanted := [name for name, array in call.inputs.items() if has_gradient(array)]):
        raise Refusal("`gradients=True` needs an argument with requires_grad, and none has it")
    for name in (name for name in wanted if name in call.changing):
        raise Refusal(f"the reference changes {name}, which has requires_grad: change a clone of it instead")
    return wanted


def _gradient_names(names: Iterable[str], taken: Collection[str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for name in names:
        named[name] = gradient_name(name)
        while named[name] in taken or list(named.values()).count(named[name]) > 1:
            named[name] += "'"
    return named


class GradientCalls:
    """`forward` has passed, and so knows the kernel's outputs, whose dtypes may not be the reference's."""

    def __init__(self, forward: GuardedCall, wanted: Collection[str]) -> None:
        self._forward = forward
        copies = {name: copy_of(array) for name, array in forward.inputs.items()}
        with untraced():
            results = self._of_reference(copies | {name: copies[name].requires_grad_() for name in wanted})
        self._outputs = {
            name: own for name, own in results.items() if has_gradient(own) and name not in forward.changing
        }
        if not self._outputs:
            raise Refusal(f"no result of the reference depends on {' or '.join(wanted)} by autograd")
        taken = [*forward.inputs, *results]
        incoming = _gradient_names(self._outputs, taken)
        self._backward = Backward(incoming, _gradient_names(wanted, [*taken, *incoming.values()]), True)

    def _of_reference(self, arrays: Tensors) -> Tensors:
        """By the names that the kernel gives them."""
        names = list(self._forward.dtypes)
        return dict(zip(names, matched(self._forward.reference_results(arrays), names), strict=True))

    def _of_kernel(self, arrays: Tensors) -> Tensors:
        returned = call_with(self._forward.kernel, self._forward.args.around(arrays))
        return self._forward.kernels_results(returned, arrays)

    def _differentiated(self, forward: Callable[[Tensors], Tensors], /, **arrays: Any) -> Tensors:
        """An input that is changed gets an alias, or it would carry its graph into the next call."""
        changing = self._forward.changing
        aliases = {name: arrays[name].detach() for name in changing if hasattr(arrays[name], "detach")}
        results = self._backward.run(forward, arrays | aliases)
        return {name: own for name, own in results.items() if name not in changing}

    def _with(self, incoming: Callable[[Any], Any]) -> GuardedCall:
        """`incoming` makes an output's gradient from an empty tensor like it."""
        torch, forward = sys.modules["torch"], self._forward
        gradients = {
            self._backward.incoming[name]: incoming(
                own.new_empty(own.shape, dtype=getattr(torch, forward.dtypes[name]))
            )
            for name, own in self._outputs.items()
        }
        kernel, reference = (
            partial(self._differentiated, own) for own in (self._of_kernel, self._of_reference)
        )
        return GuardedCall(kernel, reference, forward.inputs | gradients, forward.guards)

    def at_random(self) -> GuardedCall:
        torch, random = sys.modules["torch"], np.random.default_rng(_SEED)
        return self._with(lambda like: like.copy_(torch.as_tensor(random.standard_normal(tuple(like.shape)))))

    def broadcast(self) -> GuardedCall:
        """As `.sum().backward()` gives it."""
        return self._with(lambda like: like.new_ones(()).expand(like.shape))
