"""An operator with gradients, and kernels for it."""

import torch

import kernelgold as kg


def scaled(x, weight, rows_wanted):
    y = x[rows_wanted] * weight
    return y, y.sum()


FAMILY = kg.family_of(
    scaled,
    {"x": "rows width", "weight": "width in [0.5, 2]", "rows_wanted": "count: int64 in [0, rows)"},
    {"y": "count width", "total": "1"},
    arrays="torch",
    gradients=["x", "weight"],
)


class Times(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, fault):
        context.save_for_backward(x, weight)
        context.fault = fault
        return x * weight

    @staticmethod
    def backward(context, grad):
        x, weight = context.saved_tensors
        terms = grad * x
        return grad * weight, (terms[:-1] if context.fault == "misses_a_row" else terms).sum(0), None


def by_autograd(x, weight, rows_wanted, fault):
    y = Times.apply(x[rows_wanted], weight, fault)
    return (y.detach(), y.sum().detach()) if fault == "has_no_graph" else (y, y.sum())


def writes_y(x, weight, rows_wanted, y):
    return y.copy_(x[rows_wanted] * weight).sum()


def by_hand(x, weight, rows_wanted, grad_y, grad_total, grad_x, fault):
    if fault == "ignores_strides":
        grad_y = grad_y.as_strided(grad_y.shape, (grad_y.shape[1], 1))
    y, grad = x[rows_wanted] * weight, grad_y + grad_total
    grad_x.zero_().index_add_(0, rows_wanted, grad * weight)
    return y, y.sum(), (grad * x[rows_wanted]).sum(0)


def lacks_the_incoming_gradient(x, grad_x):
    grad_x.copy_(x)
