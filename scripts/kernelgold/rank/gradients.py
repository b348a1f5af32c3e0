"""Gradients by autograd, for a kernel and for its reference alike."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from kernelgold.rank.arrays import Unfit

Tensors = Mapping[str, Any]


def gradient_name(name: str) -> str:
    return f"grad_{name}"


@contextmanager
def recording() -> Iterator[None]:
    """Whatever the caller has turned off. Tensors that are made within can take part in a graph."""
    torch = sys.modules["torch"]
    with torch.inference_mode(False), torch.enable_grad():
        yield


def has_gradient(result: Any) -> bool:
    return bool(getattr(result, "requires_grad", False))


def _without_graph(names: Collection[str]) -> Unfit:
    return Unfit(f"{' and '.join(names)} without a grad_fn, so no gradient reaches the inputs")


@dataclass(frozen=True)
class Backward:
    """Both map a tensor's name to that of its gradient."""

    incoming: Mapping[str, str]  # of outputs
    wanted: Mapping[str, str]  # of inputs
    is_strict: bool = False  # each of those outputs must have a gradient, and not just one

    @staticmethod
    def by_names(inputs: Sequence[str], outputs: Sequence[str], asked: Collection[str]) -> Backward | None:
        """That of a family with `grad_y` for its output `y`, unless the function has asked for it."""
        incoming = {name: gradient_name(name) for name in outputs if gradient_name(name) in inputs}
        wanted = {name: gradient_name(name) for name in inputs if gradient_name(name) in outputs}
        is_needed = incoming and wanted and not any(name in asked for name in incoming.values())
        return Backward(incoming, wanted) if is_needed else None

    @property
    def needs(self) -> list[str]:
        """The tensors that `run` reads."""
        return [*self.wanted, *self.incoming.values()]

    def run(self, forward: Callable[[Tensors], Tensors], tensors: Tensors) -> dict[str, Any]:
        """The results of `forward` on `tensors`, and then the gradients. No tensor's `.grad` changes."""
        torch = sys.modules["torch"]
        with recording():
            leaves = {
                name: tensors[name]
                if has_gradient(tensors[name])
                else tensors[name].detach().requires_grad_()
                for name in self.wanted
            }
            results = forward({**tensors, **leaves})
            roots = {name: results[name] for name in self.incoming if has_gradient(results.get(name))}
            if not roots or (self.is_strict and len(roots) < len(self.incoming)):
                raise _without_graph([name for name in self.incoming if name not in roots])
            seeds = [_shaped(name, root, tensors[self.incoming[name]]) for name, root in roots.items()]
            found = torch.autograd.grad(list(roots.values()), list(leaves.values()), seeds, allow_unused=True)
        gradients = {
            self.wanted[name]: torch.zeros_like(leaf) if gradient is None else gradient.to_dense()
            for (name, leaf), gradient in zip(leaves.items(), found)
        }
        both = {**results, **gradients}
        return {name: own.detach() if has_gradient(own) else own for name, own in both.items()}


def _shaped(name: str, result: Any, incoming: Any) -> Any:
    """A family's single number has one axis, and a function's may have none."""
    if result.shape == incoming.shape:
        return incoming
    if result.shape or incoming.numel() != 1:
        raise Unfit(f"for {name} the shape {list(result.shape)}, not {list(incoming.shape)}")
    return incoming.reshape(())
