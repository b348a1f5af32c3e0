"""A golden.py of TTK, the vendor's test kit, with its sheet of cases."""

from __future__ import annotations

import ast
import inspect
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from kernelgold.checking.deciding.cann import meets_standard
from kernelgold.numerics.formats import Array
from kernelgold.operator.field import read_flag
from kernelgold.rank.calling import Calling, leaves, replaced, taken_by
from kernelgold.suites.listed import Drawn, ListedRow, drawn_each, ends_of, is_float, nth, uniform
from kernelgold.suites.task import Returned, Run, Task, loaded, unknown_keys
from kernelgold.suites.tensors import dtype_of, shape_of
from kernelgold.system.errors import Refusal
from kernelgold.system.tables import Table

_SIDES = ("input", "output")
_NEEDED = ("op_name", "input_shapes", "input_dtypes", "output_shapes", "output_dtypes")
_LITERALS = (
    *(
        f"{side}_{part}"
        for side in _SIDES
        for part in ("shapes", "dtypes", "formats", "ori_shapes", "ori_formats")
    ),
    *(
        "attributes",
        "input_data_ranges",
        "output_inplace_indexes",
        "output_shape_unknown_indexes",
        "soc_series",
    ),
)
# The last two are for other rules of the suite than its default.
_DESCRIBING = (
    "network_name",
    "remark",
    "priority",
    "dump_file_prefix",
    "precision_tolerances",
    "absolute_precision",
)
_REMARKS = ("remarks", "note", "notes", "comment", "comments", "description", "author", "owner", "备注")
_COLUMNS = ("testcase_name", "op_name", "is_enabled", *_LITERALS, *_DESCRIBING, *_REMARKS)
_SPEC_MEMBERS = ("golden", "input", "tolerance", "third_party")
_PLAIN_FORMAT = re.compile("ND|[NCDHWL]{3,5}")
_NAMES = {"inf": math.inf, "nan": math.nan, "true": True, "false": False, "none": None}
_USUAL_RANGE, _USUAL_CHIP = (-2, 2), "Ascend950"


class _BareWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_NAMES[node.id.lower()]) if node.id.lower() in _NAMES else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        is_float = isinstance(node.func, ast.Name) and node.func.id == "float" and len(node.args) == 1
        return ast.Constant(float(ast.literal_eval(node.args[0]))) if is_float else node


def _literal(column: str, cell: str) -> Any:
    try:
        return ast.literal_eval(_BareWords().visit(ast.parse(cell, mode="eval")))
    except (ValueError, SyntaxError, TypeError):
        raise Refusal(f"{column} is {cell[:60]}, which is no Python literal") from None


def _member(file: Path, dotted: str) -> Any:
    return operator.attrgetter(dotted)(loaded(file))


def _spec_in(file: Path, name: str) -> type | None:
    spec = (vars(loaded(file))["__spec__"] or {}).get(name)
    found: type | None = _member(file, spec) if isinstance(spec, str) else spec
    return found


def _function_in(file: Path, member: str, name: str) -> str:
    """Its dotted name, from `__golden__` or `__input__`, or else from `__spec__`. Empty if there is none."""
    found = getattr(loaded(file), f"__{member}__", {}).get("kernel", {}).get(name)
    if not found and (spec := _spec_in(file, name)):
        own = [
            key for key, value in vars(spec).items() if not (key.startswith("_") or isinstance(value, type))
        ]
        if problem := unknown_keys(f"{file}: {spec.__name__}", own, _SPEC_MEMBERS, "member"):
            raise Refusal(problem)
        found = getattr(spec, member, None)
        found = f"{spec.__name__}.{member}" if callable(found) else found
    return str(getattr(found, "__name__", found or ""))


@dataclass(frozen=True, kw_only=True)
class _Row(ListedRow):
    file: Path
    function: str = ""
    rewriter: tuple[Path, str] | None = None  # of the inputs
    cells: Mapping[str, Any]
    exact: Sequence[str] = ()  # the dtypes that the suite compares bit for bit

    def draw(self, random: np.random.Generator, drawn: Drawn) -> Array:
        written = [*drawn.values[:2], *drawn.values[-1:], None, None]
        ends = [usual if own is None else own for own, usual in zip(written, _USUAL_RANGE, strict=False)]
        if is_float(drawn.dtype) and not any(map(math.isfinite, ends)) and not ends[0] < ends[1]:
            return np.full_like(uniform(random, drawn, 0, 0), ends[0])
        low, high = (usual if math.isnan(own) else own for own, usual in zip(ends, _USUAL_RANGE, strict=True))
        values, (least, most) = uniform(random, drawn, low, high), ends_of(drawn.dtype)
        due = [own for own in drawn.values[2:] if own is not None] + [
            own for own in ends if not math.isfinite(own)
        ]
        due = [own for own in due if is_float(drawn.dtype) or least <= own <= most]
        for place, value in zip(random.permutation(values.size) if due else (), due, strict=False):
            values.flat[place] = value
        return values

    def arguments(self, seed: int | None) -> dict[str, Any]:
        tensors, attributes = self.tensors(seed), self.scaled_attributes()
        for name in (name for name in tensors if name in attributes):
            if isinstance(drawn := tensors[name], np.ndarray) and attributes[name] is not None:
                value = np.array(attributes[name]).astype(drawn.dtype)
                is_one = value.size == 1 and drawn.size
                tensors[name] = (
                    np.full_like(drawn, value.item())
                    if is_one
                    else value.reshape(drawn.shape if value.size == drawn.size else value.shape)
                )
            del attributes[name]
        if seed is not None and self.rewriter:
            rewrite = _member(*self.rewriter)
            made = rewrite(*tensors.values(), **taken_by(rewrite, {**self.calling().extras, **attributes}))
            tensors |= zip(
                tensors,
                made if isinstance(made, list | tuple) else () if made is None else [made],
                strict=False,
            )
        as_arrays = {
            name: replaced(own, lambda x: np.asarray(x) if isinstance(x, np.generic) else x)
            for name, own in tensors.items()
        }
        return as_arrays | attributes

    def calling(self) -> Calling:
        chip = next(iter(leaves(self.cells.get("soc_series"))), _USUAL_CHIP)
        extras = {"testcase_name": self.name, "short_soc_version": chip, "full_soc_version": chip}
        for side in _SIDES:
            shapes = self.cells[f"{side}_shapes"]
            usual = {"dtypes": (), "formats": ("ND",), "ori_shapes": shapes}
            usual["ori_formats"] = self.cells.get(f"{side}_formats") or ("ND",)
            for part in usual:
                listed = self.cells.get(f"{side}_{part}") or usual[part]
                whole = tuple(nth(listed, at) for at in range(max(len(shapes), len(listed))))
                extras[f"{side}_{part}"] = self.scaled_sizes(whole)
        return Calling(by_position=len(self.inputs), extras=extras)

    def golden(self) -> Callable[..., Any]:
        function: Callable[..., Any] = _member(self.file, self.function)
        return function

    def _declared(self, results: Any) -> Iterator[tuple[int, Any, Drawn]]:
        """Each tensor, with the number of the output that it belongs to."""
        declared = drawn_each(self.cells["output_shapes"], self.cells["output_dtypes"], None)
        flat = [
            (at, own)
            for at, part in enumerate(declared)
            for own in (part if isinstance(part, list) else [part])
        ]
        tensors = leaves(results)
        if len(tensors) != len(flat):
            flat = [(at, own) for at, own in flat if own]
        if len(tensors) != len(flat):
            raise Refusal(f"the golden returns {len(tensors)} tensors, and the sheet has {len(flat)} outputs")
        return ((at, tensor, own) for tensor, (at, own) in zip(tensors, flat, strict=True))

    def returned(self, results: Any, arguments: Mapping[str, Any]) -> list[Returned]:
        returned, in_place = [], self.cells.get("output_inplace_indexes") or ()
        for number, (at, tensor, own) in enumerate(declared := list(self._declared(results))):
            name, shape = "out" if len(declared) == 1 else f"out_{number + 1}", shape_of(tensor)
            if not own:  # the sheet leaves this output out
                returned.append(Returned(name, shape, dtype_of(tensor), is_judged=False))
                continue
            written = self.scaled_sizes(own.shape)
            other = written if math.prod(written) == math.prod(shape) else None
            is_open = (
                other is not None
                or self.scale
                or at in leaves(self.cells.get("output_shape_unknown_indexes"))
            )
            note = (
                ""
                if is_open
                else f"{name} has the golden's shape {list(shape)}, and not the sheet's {list(written)}"
            )
            returned.append(Returned(name, shape, own.dtype, dtype_of(tensor), other, note=note))
            if at < len(in_place) and in_place[at] is not None:
                name = list(self.inputs)[in_place[at]]
                if isinstance(arguments[name], list | tuple):
                    name = f"{name}_{sum(index == at for index, _, _ in declared[:number])}"
                returned[-1] = replace(returned[-1], name=name, in_place=True)
        return returned

    def accepts(self, index: int, actual: Array, run: Run) -> bool:
        with np.errstate(all="ignore"):
            got, wanted = actual.ravel(), run(self.golden())[index].astype(actual.dtype).ravel()
        if actual.dtype.name in self.exact or not is_float(actual.dtype.name):
            return got.tobytes() == wanted.tobytes()
        return meets_standard([(got, wanted)], actual.dtype.name.replace("float64", "float32"), False)


def _ranges_in(cells: Mapping[str, Any]) -> Any:
    """Those of a list's members may stand among the others."""
    ranges, shapes = cells.get("input_data_ranges"), drawn_each(cells["input_shapes"], "bool", None)
    if not ranges or not len(shapes) < len(ranges) == len(leaves(replaced(shapes, lambda own: 0))):
        return ranges
    rest = iter(ranges)
    return replaced(shapes, lambda own: next(rest))


def _rewriter(golden: Path, name: str) -> tuple[Path, str] | None:
    files = (file for file in (golden.with_name("input.py"), golden) if file.is_file())
    found = ((file, _function_in(file, "input", name)) for file in files)
    return next((own for own in found if own[1]), None)


def _completed(row: _Row, written: Mapping[str, str]) -> _Row:
    filled = [column for column, cell in written.items() if cell not in ("", "()", "[]", "{}", "None")]
    if problem := unknown_keys("the sheet", filled, _COLUMNS, "column"):
        raise Refusal(problem)
    if written.get("output_shapes", "").isalpha():  # such as ELEWISE: they follow from the inputs'
        count = len(leaves(_literal("output_dtypes", written["output_dtypes"])))
        written = {
            **written,
            "output_shapes": str([()] * count),
            "output_shape_unknown_indexes": str([*range(count)]),
        }
    cells = {column: _literal(column, written[column]) for column in _LITERALS if written.get(column)}
    cells = {column: (own,) if isinstance(own, str) else own for column, own in cells.items()}
    for column in (column for column in _NEEDED if not written.get(column)):
        raise Refusal(f"{column} is empty")
    for column in (f"{side}_formats" for side in _SIDES):
        for format in (own for own in leaves(cells.get(column)) if not _PLAIN_FORMAT.fullmatch(own)):
            raise Refusal(f"{column} has the layout {format}, which is not supported")
    if not (function := _function_in(row.file, "golden", name := written["op_name"])):
        raise Refusal(f"neither __golden__ nor __spec__ in {row.file} has the op_name {name}")
    parameters = inspect.signature(_member(row.file, function)).parameters.values()
    names = [own.name for own in parameters if own.kind in (own.POSITIONAL_ONLY, own.POSITIONAL_OR_KEYWORD)]
    drawn = drawn_each(cells["input_shapes"], cells["input_dtypes"], _ranges_in(cells))
    dtypes = [own.dtype for own in leaves(drawn_each(cells["output_shapes"], cells["output_dtypes"], None))]
    tolerance = getattr(_spec_in(row.file, name), "tolerance", None) or {}
    standards = {
        dtype: str(tolerance[dtype].get("standard", tolerance[dtype]))
        for dtype in dtypes
        if dtype in tolerance
    }
    return replace(
        row,
        function=function,
        rewriter=_rewriter(row.file, name),
        inputs={names[at] if at < len(names) else f"input_{at}": own for at, own in enumerate(drawn)},
        attributes=dict(cells.pop("attributes", None) or {}),
        cells=cells,
        exact=[dtype for dtype, standard in standards.items() if standard == "binary_equal"],
        notes=[
            f"the golden's `tolerance` asks for {own}; the suite's rule that is shown is its default"
            for own in sorted({*standards.values()} - {"binary_equal"})
        ],
    )


def _rows_in(file: Path, sheet: Path) -> Iterator[_Row]:
    def meaning(header: str) -> str | None:
        return name if (name := header.strip().lower()) in _COLUMNS else None

    table = Table(sheet, None, meaning, ", ".join(_NEEDED), [])
    for record in table.records():
        headers = [header.strip().lower() for header in record.headers]
        if lacking := [column for column in _NEEDED if column not in headers]:
            raise Refusal(f"{sheet} lacks the column {', '.join(lacking)}; TTK's older columns are not read")
        cells = {header: str(cell).strip() for header, cell in zip(headers, record.cells, strict=False)}
        if not any(cells.values()) or (is_enabled := read_flag(cells.get("is_enabled") or "1")) is False:
            continue
        name = cells.get("testcase_name") or f"line_{record.place.rpartition(':')[2]}"
        row = _Row(name=name, file=file, inputs={}, attributes={}, cells={})
        try:
            if is_enabled is None:
                raise Refusal(f"is_enabled is {cells['is_enabled']}, and not true or false")
            yield _completed(row, cells)
        except Refusal as refusal:
            yield replace(row, problem=f"{record.place}: {refusal}")
    if table.problems:
        raise Refusal(*table.problems)


def sheets_beside(file: Path) -> list[Path]:
    """Where the vendor's repositories keep them."""
    return (
        sorted((file.parent.parent / "st").glob("*/ttk_kernel*.csv")) if file.parent.name == "assets" else []
    )


def read(file: Path, sheets: Sequence[Path]) -> Task:
    if not sheets:
        raise Refusal(f"{file} is a golden of TTK, which needs a sheet of cases: give --sheet, or `sheet`")
    loaded(file)
    rows = [row for sheet in sheets for row in _rows_in(file, sheet)]
    solution = next((row.function for row in rows if row.function), "solution")
    return Task(rows=rows, arrays="numpy", solution=solution, uses_torch=b"torch" in file.read_bytes())
