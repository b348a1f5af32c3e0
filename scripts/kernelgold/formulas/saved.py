"""A softmax whose gradient is taken. A fused kernel saves only its log-sum-exp and an output."""

import numpy as np

from kernelgold.formulas.operations import Operations, recomputed
from kernelgold.formulas.steps import Error, Step, derived, finite, moved, same
from kernelgold.numerics.formats import format_of

_OF_A_HEAD = 8  # roundings, of the size of its terms, by which a dot product of a head's length is off


def softmax(own: Operations, axis: int, x: Step) -> Step:
    """exp(x − lse), from scores that are worked out a second time."""
    top = moved(lambda values: finite(values.max(axis, keepdims=True)), [x])
    total = own.total(own.function("exp", np.exp, own.arithmetic(np.subtract, x, top)), [axis], True)
    lse = own.arithmetic(np.add, own.function("log", np.log, total), top)
    return own.function("exp", np.exp, own.arithmetic(np.subtract, recomputed(x, is_deep=True), lse))


def softmax_backward(own: Operations, axis: int, grad: Step, p: Step) -> Step:
    """p · (grad − D). Attention takes D as Σ o·grad_o, whose errors do not cancel against those of `grad`."""

    def error() -> Error:
        unit = np.hypot(_OF_A_HEAD * format_of(own.working).unit, format_of(own.factors or own.working).unit)
        squares, weights = np.square(finite(grad.value)), np.square(p.value)
        usual = squares.mean(axis, keepdims=True) * weights.sum(axis, keepdims=True)
        return Error(finite(unit * np.sqrt((usual + (squares * weights).sum(axis, keepdims=True)) / 3)))

    mean = derived(same, [own.total(own.arithmetic(np.multiply, grad, p), [axis], True)], error=error)
    return own.arithmetic(np.multiply, p, own.arithmetic(np.subtract, grad, mean))
