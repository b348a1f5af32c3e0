"""A problem of KernelBench: a file with Model, get_inputs and get_init_inputs."""

from __future__ import annotations

import ast
import inspect
import operator
import types
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from kernelgold.numerics.formats import DOUBLE, SINGLE, Array
from kernelgold.numerics.profiles import with_profile
from kernelgold.rank.calling import Calling, Model, leaves, replaced
from kernelgold.suites.task import OWN, Returned, Row, Run, Task, module_of
from kernelgold.suites.tensors import dtype_of, is_tensor, shape_of
from kernelgold.system.errors import Refusal

_SEED = 42
_MAKERS = ("get_inputs", "get_init_inputs")
_ARITHMETIC = {
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.Add: operator.add,
}
_Scale = tuple[tuple[int, int], ...]


class _Sizes(ast.NodeTransformer):
    """Changes each whole number, also one that is written as `128 * 4`."""

    def __init__(self, scale: Mapping[int, int]) -> None:
        self._scale, self.seen = scale, set[int]()

    def _value(self, node: ast.AST) -> int | None:
        if isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
            left, right = self._value(node.left), self._value(node.right)
            return None if left is None or right is None else int(_ARITHMETIC[type(node.op)](left, right))
        return node.value if isinstance(node, ast.Constant) and type(node.value) is int else None

    def visit(self, node: ast.AST) -> ast.AST:
        if (value := self._value(node)) is None:
            return self.generic_visit(node)
        self.seen.add(value)
        return ast.copy_location(ast.Constant(self._scale.get(value, value)), node)


def _scaled_source(file: Path, scale: Mapping[int, int]) -> tuple[ast.Module, set[int]]:
    tree, sizes = ast.parse(file.read_bytes(), file), _Sizes(scale)
    for node in tree.body:
        if isinstance(node, ast.Assign | ast.AnnAssign) or getattr(node, "name", "") in _MAKERS:
            sizes.visit(node)
    return tree, sizes.seen


def _on(device: str) -> Any:
    import torch

    return torch.device(device) if device == "meta" else nullcontext()


@lru_cache(2)
def _problem(file: Path, scale: _Scale, dtype: str, device: str) -> tuple[types.ModuleType, Model, Any]:
    import torch

    with _on(device):
        module = module_of(file, _scaled_source(file, dict(scale))[0])
        if lacking := [name for name in ("Model", *_MAKERS) if not callable(getattr(module, name, None))]:
            raise Refusal(f"{file} has no {' and no '.join(lacking)}")
        torch.manual_seed(_SEED)
        model = Model(list(module.get_init_inputs()), _SEED, dtype)
        return module, model, model.built(module.Model, device)


@contextmanager
def _drawing(profile: str) -> Iterator[None]:
    """The problem's own code shapes what is drawn, so a matrix stays symmetric or triangular."""
    import torch

    class Profile(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, function: Any, kinds: Any, args: Any = (), options: Any = None) -> Any:
            made = function(*args, **options or {})
            if function in (torch.rand, torch.rand_like, torch.randn, torch.randn_like) and made.ndim:
                made.copy_(torch.from_numpy(with_profile(torch.randn(made.shape).numpy(), profile)))
            return made

    with Profile() if profile != OWN else nullcontext():
        yield


@dataclass(frozen=True, kw_only=True)
class _Row(Row):
    file: Path

    def _loaded(self, device: str = "cpu") -> tuple[types.ModuleType, Model, Any]:
        return _problem(self.file, tuple(self.scale.items()), self.dtype, device)

    def numbers(self) -> Collection[int]:
        return _scaled_source(self.file, {})[1]

    def arguments(self, seed: int | None) -> dict[str, Any]:
        import torch

        def cast(value: Any) -> Any:
            is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
            return value.detach().to(getattr(torch, self.dtype)) if is_float else value

        module, _, model = self._loaded(device := "meta" if seed is None else "cpu")
        torch.manual_seed(_SEED + 1 + (seed or 0))
        with _on(device), _drawing(OWN if seed is None else self.profile):
            values = replaced(list(module.get_inputs()), cast)
        parameters = inspect.signature(model.forward).parameters.values()
        names = [own.name for own in parameters if own.kind == own.POSITIONAL_OR_KEYWORD]
        return {names[at] if at < len(names) else f"input_{at}": own for at, own in enumerate(values)}

    def calling(self) -> Calling:
        _, model, _ = self._loaded("meta")
        if any(map(is_tensor, leaves(model.arguments))):
            _, model, _ = self._loaded()
        return Calling(by_position=1 << 16, model=model)

    def golden(self) -> Callable[..., Any]:
        model: Callable[..., Any] = self._loaded()[2]
        return model

    def weights(self) -> dict[str, Any]:
        return dict(self._loaded()[2].state_dict())

    def rehearsal(self) -> tuple[Callable[..., Any], Mapping[str, Any]]:
        return (model := self._loaded("meta")[2]), model.state_dict()

    def returned(self, results: Any, arguments: Mapping[str, Any]) -> list[Returned]:
        tensors = leaves(results)
        names = ["out"] if len(tensors) == 1 else [f"out_{at + 1}" for at in range(len(tensors))]
        return [
            Returned(name, shape_of(own), dtype_of(own)) for name, own in zip(names, tensors, strict=True)
        ]

    def accepts(self, index: int, actual: Array, run: Run) -> bool:
        wanted, tolerance = run(self.golden())[index], 1e-4 if self.dtype == SINGLE else 1e-2
        return np.allclose(wanted.ravel().astype(DOUBLE), actual.ravel().astype(DOUBLE), tolerance, tolerance)


def read(file: Path, sheets: Sequence[Path]) -> Task:
    return Task(
        rows=[_Row(name=file.stem, file=file)],
        arrays="torch",
        solution="ModelNew",
        timed=f"{file}:Model",
        profiles=("normal", "outliers"),
        takes_dtype=True,
        needs_variety=True,
    )
