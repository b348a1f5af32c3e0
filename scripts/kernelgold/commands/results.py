"""`kernelgold.read_results`."""

import os
from collections.abc import Iterable, Mapping
from contextlib import chdir
from pathlib import Path

import pandas as pd

from kernelgold.commands.snakemake import workspace_sources
from kernelgold.config.load import operators_and_captures
from kernelgold.families import BUILT_IN, Families
from kernelgold.operator.field import Value
from kernelgold.operator.names import parse_case
from kernelgold.reporting.read_summary import read_summary
from kernelgold.reporting.summaries import recorded_fields
from kernelgold.system.errors import Refusal
from kernelgold.system.paths import RESULTS, SUMMARIES


def _parsed(workspace: Path, cases: Iterable[tuple[str, str]]) -> dict[str, Mapping[str, Value]]:
    """For a summary of an earlier release, which has no record of its fields."""
    with chdir(workspace):
        is_own = any(family not in BUILT_IN for family, _ in cases)
        families = Families(operators_and_captures(workspace_sources([]))[0] if is_own else ())
        return {f"{family}/{name}": parse_case(families.named(family), name).values for family, name in cases}


def read_results(workspace: str | os.PathLike[str] = ".") -> pd.DataFrame:
    """A row for each run, with the columns of summary.csv and one for each field of the cases."""
    results = Path(workspace, RESULTS)
    if not (results / SUMMARIES[0]).is_file():
        raise Refusal(f"{results / SUMMARIES[0]} does not exist: run `snakemake all` in {workspace} first")
    table, known = read_summary(results / SUMMARIES[0]), recorded_fields(results)
    names = table.family + "/" + table.case
    known |= _parsed(
        Path(workspace), set(table.loc[~names.isin(known), ["family", "case"]].itertuples(index=False))
    )
    fields = pd.DataFrame([known[name] for name in names], table.index, dtype=object)
    # Whole numbers stay whole, also where another family lacks the field.
    fields = fields.apply(lambda own: own.convert_dtypes() if own.hasnans else own.infer_objects())
    return table.join(fields.rename(columns=lambda name: f"{name}_field" if name in table else name))
