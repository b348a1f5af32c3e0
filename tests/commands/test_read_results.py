"""`read_results`, and who pays for pandas."""

import re

import pytest

import kernelgold as kg
from workspaces import DISPATCH, TFA


def test_a_row_for_each_run_with_the_summary_s_columns_and_the_fields(small):
    table, rows = kg.read_results(small.path), small.table()
    assert list(table.columns[: len(header := list(next(iter(rows.values()))))]) == header
    assert list(zip(table.family + "/" + table.case, table.kernel, strict=True)) == list(rows)
    tfa = table[table.family + "/" + table.case == TFA]
    assert tfa.s1.tolist() == [130] * len(tfa) and tfa.wall_s.gt(0).all()
    assert table[table.family + "/" + table.case == DISPATCH].s1.isna().all()


def test_a_folder_without_results_is_refused(tmp_path):
    with pytest.raises(kg.Refusal, match="run `snakemake all`"):
        kg.read_results(tmp_path)


def test_no_step_and_no_invocation_imports_pandas(small):
    small.env["PYTHONPROFILEIMPORTTIME"] = "1"
    output = small.start("snakemake", "-j2", "--forceall", "all").communicate()[0].decode()
    output += "".join(log.read_text() for log in small.path.glob("results/**/*.log"))
    assert re.search(r"\| +kernelgold\.reporting\.summaries", output) and re.search(
        r"\| +numpy$", output, re.M
    )
    assert not re.search(r"\| +pandas$", output, re.M)
