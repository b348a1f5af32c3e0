"""An operator that a user adds as one file: the RMSNorm example, and mistakes in such a file."""

import re

import numpy as np
import pytest

import kernelgold as kg
from helpers import ROOT, Bench, make_golden
from kernelgold.commands.audit.report import run_audit
from kernelgold.families import Families
from kernelgold.operator.family import make_case
from kernelgold.operator.names import parse_case
from kernelgold.system.errors import Refusal
from workspaces import Workspace

EXAMPLE = ROOT / "examples/rmsnorm"
CONFIG = ("--configfile", "examples/rmsnorm/config.yaml")
UNALIGNED = "rmsnorm/rmsnorm_T_67_W_100"


@pytest.mark.slow
def test_rmsnorm_passes_and_once_broken_is_diagnosed_shrunk_and_audited(tmp_path):
    workspace = Workspace(tmp_path)
    workspace.snakemake("all", *CONFIG)
    assert list(workspace.statuses().values()) == ["PASS"] * 8
    assert workspace.verdict(UNALIGNED, "cpu")["timing"]["rate_unit"] == "GB/s"

    workspace.edit(
        "examples/rmsnorm/kernel/rmsnorm.cpp", "i < width; ++i) y[i]", "i < width / 16 * 16; ++i) y[i]"
    )
    target = f"results/{UNALIGNED}/report.txt"
    assert f"golden {UNALIGNED}" not in workspace.snakemake(target, *CONFIG, status=1).steps
    assert "only the last columns: columns 96–99" in workspace.report(UNALIGNED)
    page = (workspace / "results/index.html").read_text()
    assert "only the last columns" in page and f"--kernel=cpu -- --forcerun run {' '.join(CONFIG)}" in page
    on_case = (*UNALIGNED.split("/"), *CONFIG)
    shrunk = workspace.call("kernelgold", "shrink", *on_case, "--kernel", "cpu", status=0).output
    assert shrunk.splitlines()[-1] == "snakemake results/rmsnorm/rmsnorm_T_1_W_1/report.txt " + " ".join(
        CONFIG
    )
    assert "NaN" in workspace.call("kernelgold", "audit", *on_case, status=0).output

    workspace.edit("examples/rmsnorm/rmsnorm.py", "normal(1, 0.5", "normal(2, 0.5")
    assert f"golden {UNALIGNED}" in workspace.snakemake(target, *CONFIG, status=1).steps

    workspace.edit("examples/rmsnorm/rmsnorm.py", "case.seed)", "case.sede)")
    output = workspace.snakemake(target, *CONFIG, status=1).output
    assert re.search(r"rmsnorm\.py:\d+: AttributeError: .* no field 'sede'", output)
    assert workspace.report(UNALIGNED).startswith("STALE") and "'sede'" in workspace.report(UNALIGNED)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import numpy as np", "import nmupy", "rmsnorm.py:3: ModuleNotFoundError"),
        ("= 1e-6", "= = 1", "SyntaxError"),
        ("FAMILY = kg.family_of(\n    rmsnorm,", "FAMILY = dict(", "defines no kernelgold.Family"),
        ("generate=generate", 'name="tfa"', "already a family named tfa"),
        ("generate=generate", 'name="build"', "not 'build'"),
        ('kg.Field("inputs"', 'kg.Field("rank"', "cannot be named 'rank'"),
        ("weight: kg.Array", "wieght: kg.Array", "unknown parameter 'wieght'; did you mean 'weight'"),
        ("return y", "return y, y", "the reference returned 2 results, and it must return y"),
        ("return y", "return y.T", "the reference y is [3, 2], and y.bin is [2, 3]"),
        ('"weight": "width"', '"weight": "width: flaot16"', "did you mean 'float16'"),
        ("_W_{width}", "", "must name each field that has no default once: tokens, width"),
        ("generate=generate", 'rounding={"output": "dtyp"}', "did you mean 'dtype'"),
        ('{"x.bin": x,', '{"x.bin": x.T,', "gave x.bin the shape [3, 2], not [2, 3]"),
        ('{"x.bin": x,', "{", "gave 0 rows of x.bin, not 2"),
        ('{"x.bin": x,', '{"xx.bin": x,', "did you mean 'x.bin'"),
        ("generate=generate", 'reference=lambda *_: {"z": kg.Estimate(0)}', "unknown reference 'y'"),
    ],
)
def test_a_mistake_in_an_operator_file_is_named(tmp_path, old, new, message):
    source = (EXAMPLE / "rmsnorm.py").read_text()
    assert old in source
    (tmp_path / "rmsnorm.py").write_text(source.replace(old, new))
    with pytest.raises(Refusal, match=re.escape(message)):
        case = parse_case(Families([str(tmp_path / "rmsnorm.py")])["rmsnorm"], "rmsnorm_T_2_W_3")
        Bench(case, tmp_path).check({"y.bin": [0.0] * 3})


def twice(ids, x):
    return 2 * x + 0 * ids


STATE = np.random.default_rng(0)
GENERATORS = {
    "ignores": lambda case: np.random.default_rng(case.seed).standard_normal(64),
    "seeds by the name": lambda case: np.random.default_rng(list(case.name.encode())).standard_normal(64),
    "has a state": lambda case: STATE.standard_normal(64),
    "knows two": lambda case: kg.with_profile(np.linspace(-1, 1, 64), case.values.get("inputs")),
}


@pytest.mark.parametrize(
    ("generator", "followed"),
    [
        ("ignores", []),
        ("has a state", []),
        ("seeds by the name", []),
        ("knows two", ["positive", "outliers"]),
        (None, ["positive", "outliers", "small", "special"]),
    ],
)
def test_a_profile_changes_the_data_or_is_refused_and_an_audit_passes_it_over(tmp_path, generator, followed):
    own = {"generate": lambda case: {"ids.bin": np.arange(64), "x.bin": GENERATORS[generator](case)}}
    family = kg.family_of(twice, {"ids": "n: int32", "x": "n"}, {"y": "n"}, **own if generator else {})
    data = set()
    for profile in family.field("inputs").choices:
        case = make_case(family, {"n": 64, "inputs": profile})
        if profile in ("normal", *followed):
            data.add(make_golden(case, tmp_path / profile)["x.bin"][:].tobytes())
        else:
            with pytest.raises(Refusal, match=f"`inputs: {profile}` has no effect"):
                make_golden(case, tmp_path / profile)
    assert len(data) == 1 + len(followed)
    assert run_audit(make_case(family, {"n": 64}), {}) == 0
