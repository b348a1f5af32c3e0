"""`only`, and the keys that belong together in a kernel."""

import re

import pytest
import yaml

from helpers import ROOT, case_of
from kernelgold.config.kernel import Kernel
from kernelgold.config.load import ConfigSources, load_config
from kernelgold.search.shrinking import smaller_cases
from kernelgold.search.space import Space
from kernelgold.system.errors import Refusal

LIMITS = {"s1": {"multiple_of": 384, "min": 1000, "max": 8192}, "s0": {"max": "s1", "multiple_of": "cube_s0"}}


def kernel_for(case, only):
    return Kernel.declared(case.family, "k", {"command": ["true"], "only": only, "tuning": {"cube_s0": 48}})


@pytest.mark.parametrize(
    ("s0", "s1", "reason"),
    [
        (96, 1152, None),
        (96, 1024, "only s1 that is a multiple of 384, not 1024"),
        (96, 768, "only s1 that is at least 1000, not 768"),
        (96, 8448, "only s1 that is at most 8192, not 8448"),
        (1200, 1152, "only s0 that is at most s1 (1152), not 1200"),
        (100, 1152, "only s0 that is a multiple of cube_s0 (48), not 100"),
    ],
)
def test_multiples_and_bounds(s0, s1, reason):
    case = case_of(f"tfa/case_float_H_8_S0_{s0}_S1_{s1}")
    assert kernel_for(case, LIMITS).why_unsupported(case) == (reason and f"the kernel takes {reason}")


def test_shrink_tries_only_what_the_kernel_takes():
    case = case_of("tfa/case_float_H_8_S0_2400_S1_7680")
    kernel, tried = kernel_for(case, LIMITS), []
    *_, smallest = smaller_cases(
        case, Space.below(case, kernel), lambda candidate: tried.append(candidate) or True
    )
    assert smallest.name == "case_float_H_1_S0_48_S1_1152"
    assert [candidate for candidate in tried if kernel.why_unsupported(candidate)] == []


def test_only_vendor_keeps_the_default_config_from_what_the_programs_cannot_take(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    kernels = {
        family: {"k": {"command": ["true"], "only": "vendor"}}
        for family in ("dispatch", "combine", "matmul", "w4a8", "tfa")
    }
    config = load_config(ConfigSources(overrides={"kernels": kernels}))
    cases = [case for case in config.cases if case.family.name in kernels]
    taken = [
        case for case in cases if not config.settings.kernel(case.family.name, "k").why_unsupported(case)
    ]
    assert {case.family.name for case in taken} == set(kernels)
    unsuitable = "dropped|load-|trans_|bottom_right|S1_700|^(combine|matmul)/.*bfloat16|^w4a8/(?!.*zn)"
    assert [case for case in cases if (case in taken) == bool(re.search(unsuitable, str(case)))] == []


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"only": "vender"}, "must be `vendor`, a mapping of fields, or a list of those, not 'vender'"),
        ({"only": {"s1": {"multiple": 4}}}, "did you mean 'multiple_of'?"),
        ({"only": {"s1": {"multiple_of": 0}}}, "multiple_of of s1 must be at least 1"),
        ({"only": {"s1": {"min": 9, "max": 8}}}, "cannot be at least 9 and at most 8"),
        ({"only": {"s1": {"max": "s2"}}}, "unknown number field 's2'"),
        ({"only": {"s1": {"max": [1]}}}, "must be a whole number"),
        ({"only": {"s1": {}}}, "s1 needs one of"),
        ({"only": {"inputs": {"min": 1}}}, "inputs is no number"),
        ({"build": ["make"]}, "needs `source`, where it runs"),
        ({"source": ".", "build": ["./gone.sh"]}, "'./gone.sh' is neither a file in . nor a program on PATH"),
        ({"source": ".", "build": ["true"], "build_per_case": True}, "belongs to a CMake project"),
        ({"also_build": ["x"]}, "belongs to a CMake project"),
        ({"wrapper": ["no-such-sanitizer"]}, "wrapper: 'no-such-sanitizer' is neither"),
        ({"wrapper": ["env", "{rnak}"]}, "unknown placeholder 'rnak'"),
        ({"library_path": ["gone"]}, "gone does not exist"),
        ({"known_failures": {"*": None}}, "must be text, not empty"),
        ({"memory_mb": "2G"}, "memory_mb: must be"),
    ],
    ids=str,
)
def test_refusals(tmp_path, monkeypatch, keys, message):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "c.yaml").write_text(
        yaml.safe_dump({"kernels": {"tfa": {"k": {"command": ["true"]} | keys}}})
    )
    with pytest.raises(Refusal, match=re.escape(message)):
        load_config(ConfigSources([file]))
