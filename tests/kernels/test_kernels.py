"""The C++ programs, called directly.

KERNELS_CMAKE_ARGS adds arguments to their build, and KERNELS_EMULATOR is put before their command lines.
"""

import os
import runpy
import shlex
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

from hosted import verdict_when_hosted
from kernelgold import Case, Launch
from kernelgold.families import Families
from kernelgold.operator.field import spell
from kernelgold.operator.names import parse_case
from serving_cases import ATTENTION, GROUPED, WITH_OPTIONS

SOURCE = Path(__file__).resolve().parents[2] / "kernels"
EMULATOR = shlex.split(os.environ.get("KERNELS_EMULATOR", ""))
PATIENCE = 120
INPUTS = {
    "dispatch": ("x.bin", "expert_ids.bin"),
    "combine": (
        "expand_x.bin",
        "assist_info.bin",
        "ep_recv_count.bin",
        "expert_ids.bin",
        "expert_scales.bin",
    ),
    "matmul": ("pe_*_a.bin", "pe_*_b.bin"),
    "w4a8": ("inputA.dat", "inputB.dat", "inputScale.dat", "inputBias.dat", "inputPerTokenScale.dat"),
    "tfa": ("q.bin", "kt.bin", "v.bin"),
}
SMALL = {
    "dispatch": "shape_2_3_2_2_1",
    "combine": "shape_2_3_2_2_1",
    "matmul": "matmul_allreduce_M_2_N_3_K_4_PE_1",
    "w4a8": "w4a8_M_1_N_2_K_6_G_2",
    "tfa": "case_float_H_4_S0_3_S1_5",
}

both_paths = pytest.mark.parametrize("portable", ["0", "1"], ids=["vector", "portable"])


def kernelgold(*arguments: object) -> int:
    """The command's exit status. It runs in this process, which saves a start-up per call."""
    with mock.patch.object(sys, "argv", ["kernelgold", *map(str, arguments)]):
        try:
            runpy.run_module("kernelgold", run_name="__main__")
        except SystemExit as end:
            return int(end.code or 0)
    return 0


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def finish(process: subprocess.Popen) -> tuple[int, str]:
    try:
        _, message = process.communicate(timeout=PATIENCE)
        return process.returncode, message
    finally:
        process.kill()


@dataclass
class Stage:
    """A folder laid out for one case's program, holding its inputs and no golden file."""

    program: Path
    case: Case
    root: Path

    def __post_init__(self) -> None:
        family = self.case.family
        self.port = free_port()
        self.golden = self.root / "reference"
        self.cwd, self.data, self.output = (
            self.root / "run" / folder.format(stem=self.case.stem)
            for folder in (family.host.cwd, family.host.data, family.host.output)
        )
        for folder in (self.cwd, self.data, self.output):
            folder.mkdir(parents=True, exist_ok=True)
        assert kernelgold("golden", family.name, self.case.name, "--out", self.golden) == 0
        self.inputs = []
        for pattern in INPUTS[family.name]:
            for source in sorted(self.golden.rglob(pattern)):
                copy = self.data / source.relative_to(self.golden)
                copy.parent.mkdir(exist_ok=True)
                copy.write_bytes(source.read_bytes())
                self.inputs.append(copy)

    def arguments(self, rank: int) -> list[object]:
        launch = Launch(self.case, rank, tuple(range(self.case.ranks)), self.port, self.data, self.output)
        return list(self.case.family.host.arguments(launch))

    def start(self, arguments: Iterable[object], **settings: object) -> subprocess.Popen:
        env = {name: value for name, value in os.environ.items() if not name.startswith("KERNELGOLD_")}
        for name, value in {**self.case.values, **settings}.items():
            env[f"KERNELGOLD_{name.upper()}"] = spell(value)
        command = [*EMULATOR, self.program, *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.cwd, env=env, stderr=subprocess.PIPE, text=True)

    def attempt(self, **settings: object) -> list[tuple[int, str]]:
        processes = [self.start(self.arguments(rank), **settings) for rank in range(self.case.ranks)]
        try:
            return [finish(process) for process in processes]
        finally:
            for process in processes:
                process.kill()

    def written(self) -> list[Path]:
        files = (*self.output.glob("*.bin"), *self.output.glob("*.dat"))
        return [file for file in files if file not in self.inputs]

    def run(self, **settings: object) -> dict[str, bytes]:
        """The files that a successful run writes."""
        for file in self.written():
            file.unlink()
        assert self.attempt(**settings) == [(0, "")] * self.case.ranks
        return {file.name: file.read_bytes() for file in self.written()}

    def passes(self) -> bool:
        family, name = self.case.family.name, self.case.name
        return kernelgold("check", family, name, "--golden", self.golden, "--output", self.output) == 0


def configure(build: Path, *arguments: str, python: object = sys.executable) -> subprocess.CompletedProcess:
    return cmake("-S", SOURCE, "-B", build, "-G", "Ninja", *arguments, python=python)


def cmake(*arguments: object, python: object = sys.executable) -> subprocess.CompletedProcess:
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    env = {**os.environ, "PATH": path, "KERNELGOLD_PYTHON": str(python)}
    return subprocess.run(["cmake", *map(str, arguments)], env=env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    build = tmp_path_factory.mktemp("kernels") / "it's a 构建"
    configured = configure(build, *shlex.split(os.environ.get("KERNELS_CMAKE_ARGS", "")))
    assert configured.returncode == 0, configured.stderr
    built = cmake("--build", build)
    assert built.returncode == 0, built.stdout
    return build / "bin"


@pytest.fixture
def staged(programs, tmp_path):
    def stage(family: str, name: str = "") -> Stage:
        return Stage(programs / family, parse_case(Families()[family], name or SMALL[family]), tmp_path)

    return stage


def assert_fails(result: tuple[int, str], *words: str) -> None:
    status, message = result
    assert status > 0, message
    for word in words:
        assert word in message


def overwrite(file: Path, index: int, value: int) -> None:
    values = np.fromfile(file, np.int32)
    values[index] = value
    values.tofile(file)


ODD_CASES = [
    ("dispatch", "shape_1_1_1_1_1"),
    ("dispatch", "shape_5_13_7_6_3+dtype-bfloat16+routing-dropped"),
    ("dispatch", "shape_9_7_3_8_4+dtype-float16+routing-hot"),
    ("dispatch", "shape_70_2049_3_64_2+routing-skewed"),
    ("combine", "shape_5_13_7_6_3+routing-dropped"),
    ("combine", "shape_9_67_3_8_4+dtype-float16+routing-hot"),
    ("combine", "shape_7_33_2_10_2+dtype-bfloat16+routing-skewed"),
    ("matmul", "matmul_allreduce_M_1_N_1_K_1_PE_3"),
    ("matmul", "matmul_allreduce_M_37_N_131_K_515_PE_3+dtype-bfloat16+inputs-distinct_b+trans_b"),
    ("matmul", "matmul_reduce_scatter_M_1538_N_1541_K_3_PE_2+trans_a+trans_b"),
    ("matmul", "matmul_reduce_scatter_padding_M_15_N_7_K_9_PE_5+bf16_bytes-2+dtype-bfloat16"),
    ("matmul", "allgather_matmul_M_5_N_9_K_1030_PE_2+inputs-distinct_b"),
    ("matmul", "allgather_matmul_padding_M_17_N_3_K_5_PE_1+inputs-exact"),
    ("matmul", "allgather_matmul_with_gather_result_M_7_N_5_K_37_PE_3+dtype-bfloat16+trans_a"),
    ("matmul", "allgather_matmul_with_gather_result_M_3_N_5_K_7_PE_2"),
    ("w4a8", "w4a8_M_1_N_2_K_2_G_1"),
    ("w4a8", "w4a8_M_131_N_530_K_42_G_7+inputs-extreme"),
    ("w4a8", "w4a8_M_3_N_192_K_48_G_3+layout-zn"),
    ("w4a8", "w4a8_M_2_N_18_K_2062_G_1031"),
    ("tfa", "case_float_H_1_S0_1_S1_1"),
    ("tfa", "case_float_H_33_S0_199_S1_301"),
    ("tfa", "case_float_H_16_S0_301_S1_140+causal+inputs-flat"),
    ("tfa", "case_float_H_24_S0_301_S1_131+align-bottom_right+causal"),
    ("tfa", "case_float_H_8_S0_100_S1_700+align-bottom_right+causal+inputs-peaked+tile_s1-256"),
]


@both_paths
@pytest.mark.parametrize(("family", "name"), ODD_CASES)
def test_odd_shapes_pass_with_the_same_bytes_on_any_number_of_threads(staged, family, name, portable):
    stage = staged(family, name)
    alone = stage.run(threads=1, portable=portable)
    assert stage.passes()
    assert stage.run(threads=5, portable=portable) == alone


def test_many_more_ranks_than_cores(staged):
    ranks = 12 if EMULATOR else 130
    stage = staged("dispatch", f"shape_1_3_2_{ranks}_{ranks}")
    stage.run()
    assert stage.passes()


@pytest.mark.parametrize("family", SMALL)
def test_each_run_appends_its_duration(staged, family):
    stage = staged(family, "shape_2_3_2_2_2" if family == "dispatch" else "")
    stage.run()
    start = time.monotonic()
    stage.run()
    elapsed = time.monotonic() - start
    header, _, second = (stage.cwd / "report.csv").read_text().splitlines()
    assert header == "duration_us"
    assert 0 < float(second) < elapsed * 1e6


@both_paths
@pytest.mark.parametrize("name", [name for family, name in ODD_CASES if family == "w4a8"])
def test_w4a8_is_the_golden_rounded_once(staged, name, portable):
    stage = staged("w4a8", name)
    expected = np.fromfile(stage.golden / "expected.dat", np.float32).astype(ml_dtypes.bfloat16)
    assert stage.run(portable=portable)["output.dat"] == expected.tobytes()


@both_paths
@pytest.mark.parametrize(("a", "w"), [(7, -8), (-8, -8), (7, 7)])
def test_w4a8_sums_of_extreme_nibbles_do_not_wrap(staged, a, w, portable):
    k = 2048
    stage = staged("w4a8", f"w4a8_M_1_N_2_K_{k}_G_{k}")
    (stage.data / "inputA.dat").write_bytes(bytes([(a & 15) * 0x11]) * k)
    (stage.data / "inputB.dat").write_bytes(bytes([(w & 15) * 0x11]) * k)
    np.float32([1 / k, 0, 1 / k, 0]).tofile(stage.data / "inputScale.dat")
    np.float32([0, 0]).tofile(stage.data / "inputBias.dat")
    np.float32([1]).tofile(stage.data / "inputPerTokenScale.dat")
    expected = np.float32([17 * a * w] * 2).astype(ml_dtypes.bfloat16)
    assert stage.run(portable=portable)["output.dat"] == expected.tobytes()


@both_paths
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_matmul_adds_in_rank_order_and_rounds_each_sum(staged, dtype, portable):
    # With k = 1 the products have one order of summation, so only the reduction decides the bits.
    option = "+dtype-bfloat16" if dtype == "bfloat16" else ""
    stage = staged("matmul", f"matmul_allreduce_M_40_N_50_K_1_PE_4{option}")
    expected = (stage.golden / "torch_output.bin").read_bytes()
    assert list(stage.run(portable=portable).values()) == [expected] * 4


@both_paths
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_16_bit_number_is_widened_and_rounded_as_numpy_does(staged, dtype, portable):
    # These make ties, subnormals and overflows out of the 65,536 values.
    scales = np.float32([1, 1.5, 0.5, 1 + 2**-11, 1 + 2**-8, 1 - 2**-12, 2**-12, 0.3])
    stage = staged("combine", f"shape_{len(scales)}_65536_1_1_1+dtype-{np.dtype(dtype).name}")
    values = np.arange(65536, dtype=np.uint16).view(dtype)
    np.tile(values, len(scales)).tofile(stage.data / "rank_0/expand_x.bin")
    scales.tofile(stage.data / "rank_0/expert_scales.bin")
    actual = np.frombuffer(stage.run(portable=portable)["x_out_0.bin"], dtype)
    with np.errstate(all="ignore"):
        expected = np.outer(scales, values.astype(np.float32)).astype(dtype)
        np.testing.assert_array_equal(actual.astype(np.float32), expected.astype(np.float32).ravel())


def floats(files: Mapping[str, bytes], stem: str) -> np.ndarray:
    return np.frombuffer(files[f"{stem}_out.bin"], np.float16 if stem == "p" else np.float32)


@both_paths
def test_dumps_match_the_golden_files_and_leave_the_output_alone(staged, portable):
    stage = staged("tfa", "case_float_H_20_S0_400_S1_300+align-bottom_right+causal")
    plain, dumped = stage.run(portable=portable), stage.run(portable=portable, dumps=1)
    assert plain == {"o_out.bin": dumped["o_out.bin"]}
    stems = {file.stem for file in stage.golden.iterdir()} - {"q", "k", "kt", "v", "vt"}
    assert set(dumped) == {f"{stem}_out.bin" for stem in stems}
    for stem in stems:
        actual = floats(dumped, stem)
        expected = np.fromfile(stage.golden / f"{stem}.bin", actual.dtype)
        # A p that rounds the other way moves by 2^-11, and is multiplied by a v of up to about 5.
        tolerance = 3e-3 if stem.startswith(("o", "pv")) or stem == "p" else 1e-4
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=tolerance, err_msg=stem)


@both_paths
def test_exp_is_within_three_ulps_down_to_the_subnormals(staged, portable):
    stage = staged("tfa", "case_float_H_1_S0_500_S1_128")
    np.linspace(0, 1.1, 500, dtype=np.float16).tofile(stage.data / "q.bin")
    np.linspace(0, -110, 128, dtype=np.float16).tofile(stage.data / "kt.bin")
    files = stage.run(portable=portable, dumps=1)
    exact = np.exp(floats(files, "qk").astype(np.float64))
    ulps = np.abs(floats(files, "p_fp32") - exact) / np.spacing(exact.astype(np.float32))
    assert ulps.max() <= 3
    np.testing.assert_array_equal(floats(files, "p"), floats(files, "p_fp32").astype(np.float16))


@both_paths
def test_the_largest_scores_select_one_key(staged, portable):
    stage = staged("tfa", "case_float_H_8_S0_2_S1_300")
    keys = np.full((300, 8), 60000, np.float16)
    keys[290], keys[5] = 65504, 50000
    keys.tofile(stage.data / "kt.bin")
    np.float16([[65504] * 8, [-65504] * 8]).tofile(stage.data / "q.bin")
    v = np.fromfile(stage.data / "v.bin", np.float16).reshape(300, 8)
    np.testing.assert_array_equal(floats(stage.run(portable=portable), "o"), v[[290, 5]].ravel())


@pytest.mark.parametrize("family", SMALL)
def test_a_missing_short_or_long_input_is_named(staged, family):
    stage = staged(family)
    assert len(stage.inputs) == len(INPUTS[family])
    for file in stage.inputs:
        content = file.read_bytes()
        file.unlink()
        assert_fails(*stage.attempt(), file.name, "cannot read")
        file.write_bytes(content[:-1])
        assert_fails(*stage.attempt(), file.name, "too short")
        file.write_bytes(content + b"\0")
        assert_fails(*stage.attempt(), file.name, "too long")
        file.write_bytes(content)


@pytest.mark.parametrize("family", SMALL)
def test_a_failed_write_is_named(staged, family):
    stage = staged(family)
    for file in [*(stage.output / name for name in stage.run()), stage.cwd / "report.csv"]:
        file.unlink(missing_ok=True)
        file.symlink_to("/dev/full")
        assert_fails(*stage.attempt(), file.name, "No space left")
        file.unlink()


@pytest.mark.parametrize("family", SMALL)
def test_a_wrong_number_of_arguments_gives_the_usage(staged, family):
    stage = staged(family)
    for arguments in ([], stage.arguments(0)[:-1], [*stage.arguments(0), 1]):
        assert_fails(finish(stage.start(arguments)), "usage:")


@pytest.mark.parametrize(
    ("family", "changes", "settings", "cause"),
    [
        ("dispatch", {0: 0}, {}, "number of ranks"),
        ("dispatch", {1: 1}, {}, "rank must be"),
        ("dispatch", {2: "127.0.0.1"}, {}, "address"),
        ("dispatch", {2: "tcp://127.0.0.1:65536"}, {}, "port"),
        ("dispatch", {6: "float"}, {}, "dtype"),
        ("dispatch", {7: 2**20, 9: 2**20}, {}, "int32 row counts"),
        ("combine", {7: "-2"}, {}, "bs must be"),
        ("combine", {8: "3x"}, {}, "h must be"),
        ("combine", {}, {"threads": 0}, "KERNELGOLD_THREADS"),
        ("matmul", {3: 2**64}, {}, "m must be"),
        ("matmul", {7: "0,"}, {}, "card"),
        ("matmul", {0: 3}, {"op": "matmul_reduce_scatter"}, "must divide m"),
        ("matmul", {}, {"op": "allreduce"}, "KERNELGOLD_OP"),
        ("matmul", {}, {"bf16_bytes": 3}, "KERNELGOLD_BF16_BYTES"),
        ("w4a8", {0: 4}, {}, "group must divide k"),
        ("w4a8", {2: 3}, {}, "even"),
        ("w4a8", {}, {"layout": "zn"}, "layout zn"),
        ("w4a8", {}, {"data": "elsewhere"}, "elsewhere/inputA.dat"),
        ("w4a8", {}, {"portable": "yes"}, "KERNELGOLD_PORTABLE"),
        ("tfa", {0: "--card=0"}, {}, "--npu="),
        ("tfa", {1: "--case=case_float_H_4_S1_5"}, {}, "must be named"),
        ("tfa", {1: "--case=case_float_H_0_S0_3_S1_5"}, {}, "head_size"),
        ("tfa", {}, {"tile_s1": 100}, "multiple of 128"),
        ("tfa", {}, {"align": "left"}, "KERNELGOLD_ALIGN"),
    ],
)
def test_a_bad_argument_is_named(staged, family, changes, settings, cause):
    stage = staged(family)
    arguments = [changes.get(position, argument) for position, argument in enumerate(stage.arguments(0))]
    assert_fails(finish(stage.start(arguments, **settings)), cause)


@pytest.mark.parametrize(
    ("family", "file", "index", "value"),
    [
        ("dispatch", "expert_ids.bin", 3, 2),
        ("dispatch", "expert_ids.bin", 0, -2),
        ("combine", "ep_recv_count.bin", -1, 5),
        ("combine", "assist_info.bin", 0, 1),
        ("combine", "assist_info.bin", 1, -1),
        ("combine", "assist_info.bin", 2, 2),
    ],
)
def test_an_index_out_of_range_is_refused(staged, family, file, index, value):
    stage = staged(family)
    overwrite(stage.data / "rank_0" / file, index, value)
    assert_fails(*stage.attempt(), file)


@pytest.mark.parametrize("failing", [0, 2])
def test_all_ranks_end_when_one_fails(staged, failing):
    stage = staged("matmul", "matmul_allreduce_M_2_N_3_K_4_PE_3")
    (stage.data / f"pe_{failing}_a.bin").unlink()
    for rank, result in enumerate(stage.attempt()):
        assert_fails(result, "cannot read" if rank == failing else "lost rank")


def wait_until_connected(port: int) -> None:
    """Until the system's table shows an established connection to the port."""
    deadline = time.monotonic() + PATIENCE
    while f":{port:04X} 01 " not in Path("/proc/net/tcp").read_text():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("victim", [0, 1])
def test_a_waiting_rank_notices_a_killed_one(staged, victim):
    # Rank 2 never starts, so the other two are certain to be waiting.
    stage = staged("dispatch", "shape_2_3_2_3_3")
    processes = [stage.start(stage.arguments(rank), join_seconds=2 * PATIENCE) for rank in (0, 1)]
    wait_until_connected(stage.port)
    processes[victim].kill()
    assert finish(processes[victim])[0] == -signal.SIGKILL
    assert_fails(finish(processes[1 - victim]), "lost")


@pytest.mark.parametrize("present", [0, 1])
def test_a_rank_gives_up_on_one_that_never_starts(staged, present):
    stage = staged("dispatch", "shape_2_3_2_2_2")
    result = finish(stage.start(stage.arguments(present), join_seconds=1))
    assert_fails(result, f"rank {1 - present} did not join")


def test_ranks_with_different_shapes_are_refused(staged):
    stage = staged("matmul", "matmul_allreduce_M_2_N_3_K_4_PE_2")
    (stage.data / "pe_1_a.bin").write_bytes(bytes(8))
    one_row = stage.arguments(1)
    one_row[3] = 1
    first, second = stage.start(stage.arguments(0)), stage.start(one_row)
    assert_fails(finish(second), "different shapes")
    assert_fails(finish(first), "lost rank 1")


def test_configuring_without_openblas_says_what_to_install(tmp_path):
    result = configure(tmp_path, python=tmp_path / "no-python")
    assert_fails((result.returncode, " ".join(result.stderr.split())), "pip install scipy-openblas32")


@pytest.mark.parametrize(
    "target",
    [*ATTENTION, *WITH_OPTIONS, *(case for case in GROUPED if "w4a8" not in case and "mx" not in case)],
)
def test_the_kernels_on_the_header_pass_every_option_with_all_guards(programs, target, tmp_path):
    family = target.split("/")[0]
    is_strided = family == "attention" and "+causal" in target
    verdict = verdict_when_hosted(
        target, [*EMULATOR, programs / family], tmp_path, layout="padded" if is_strided else ""
    )
    assert verdict["status"] == "PASS", verdict
