"""Which formats an output goes through after its reference's last step."""

from dataclasses import replace

from kernelgold.checking.criteria import Declared
from kernelgold.checking.deciding.allowance import Storage
from kernelgold.checking.expecting.golden import Golden
from kernelgold.numerics.formats import DOUBLE, FORMATS, MX, QUANTISED, format_of, numpy_dtype
from kernelgold.operator.output import Exact, Output, Quantised, Rounded, TopK
from kernelgold.system.errors import Refusal, unknown


def _is_quantised(output: Output) -> bool:
    return isinstance(output.rule, Quantised) or numpy_dtype(output.tensor.dtype).name in QUANTISED


def _declared_format(golden: Golden, output: Output, declared: Declared) -> str | None:
    """That at the output's place, unless it is there for the outputs of the other kind."""
    rule, rounding = output.rule, declared.rounding
    place = rule.place if isinstance(rule, Rounded) else None if isinstance(rule, Exact) else "output"
    if place is None:
        return None
    if place not in rounding:
        raise Refusal(f"the rule of {output.tensor.file} names an {unknown('place', place, rounding)}")
    name = rounding[place]
    if format_of(name).quantised == _is_quantised(output):
        return name
    if _is_quantised(output) and name != golden.rounding[place]:
        return name  # the kernel says that it casts twice
    computed = (o for o in golden.outputs if o.reference and not isinstance(o.rule, TopK))
    return None if any(_is_quantised(other) != _is_quantised(output) for other in computed) else name


def storage_of(
    golden: Golden, output: Output, dtype: str, declared: Declared, has_format: str | None
) -> Storage:
    """`dtype` is that of the file as it was written."""
    rule, file, first = output.rule, output.tensor.file, _declared_format(golden, output, declared)
    quantised = (rule.format if isinstance(rule, Quantised) else None) or (
        dtype if dtype in QUANTISED else None
    )
    if isinstance(rule, Quantised) and not (quantised and format_of(quantised).quantised):
        raise Refusal(f"{file} is {quantised or dtype}, so Quantised needs a quantised `format`")
    usual = _declared_format(golden, output, replace(declared, rounding=golden.rounding))
    is_double = first == DOUBLE or (has_format == DOUBLE and first == usual)
    if quantised:
        grid, limits = format_of(quantised), rule.limits if isinstance(rule, Quantised) else None
        if isinstance(rule, Quantised) and rule.scale:  # a scale is there so that nothing overflows
            limits = limits or (grid.lowest, grid.largest)
        wide = [] if grid.floors else [DOUBLE if is_double else first if first in FORMATS else "float32"]
        formats = (*filter(None, wide), MX.get(quantised, quantised))
        return Storage(formats, has_format, declared.arithmetic, limits, on_grid=True)
    if "float" in dtype and dtype not in (*FORMATS, "float64"):
        raise Refusal(f"{file} has a reference, and an {unknown('format', dtype, [*FORMATS, *QUANTISED])}")
    if first in MX:
        raise Refusal(f"{first} cannot be the format of {file}, which is {dtype}")
    if first and format_of(first).quantised:
        return Storage((first,), has_format, declared.arithmetic)
    if dtype == DOUBLE and is_double:
        return Storage((DOUBLE,), has_format, declared.arithmetic)
    formats = tuple(name for name in (first, dtype) if name and name in FORMATS)
    return Storage(formats or ("float32",), has_format, declared.arithmetic)
