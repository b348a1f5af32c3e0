"""What each step depends on, and so which steps are stale. It goes by content, never by Snakemake's records.

A step depends on its key, which is made here from the config, and on all that it was seen to read.
A ledger remembers what it has read: use `anew` after a step has run.
"""

import os
import socket
import sys
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypedDict

from kernelgold.building.program import Failure, Program, ready_program
from kernelgold.building.sources import Sources
from kernelgold.building.tree import Build, Tree, build_for, toolchain
from kernelgold.checking.verdict import FORMAT, VerdictRecord
from kernelgold.config.kernel import Kernel
from kernelgold.config.searches import finds_of
from kernelgold.config.settings import Settings
from kernelgold.machine.environment import environment_after
from kernelgold.machine.hardware import accelerators, cann_version
from kernelgold.operator.family import Case, Launch, capture_of
from kernelgold.operator.layout import Layout
from kernelgold.running.calls import computed_outputs, is_hosted
from kernelgold.running.launch import why_no_cards
from kernelgold.running.run import Hardware, RunFacts, hardware_of
from kernelgold.system.digests import Digests, digest
from kernelgold.system.errors import Refusal
from kernelgold.system.files import read_json
from kernelgold.system.paths import BUILDS, PACKAGE, RESULTS, STATE, expanded, portable_path
from kernelgold.watching.reads import ChangeDetector
from kernelgold.watching.receipts import Receipt, is_from_since, read_receipt, why_stale
from kernelgold.watching.watch import Watch

Key = dict[str, str]


class BuildFacts(TypedDict):
    program: Program | None
    failure: Failure | None


class _KernelFacts(NamedTuple):
    key: Key  # the part of a run's key that is the same for all cases
    path_variable: str
    hardware: Hardware


def _environment(setup: Path | None) -> dict[str, str]:
    """A script that fails is reported by the step that sources it."""
    try:
        return environment_after(setup)
    except Refusal:
        return {}


def error_file(receipt: Path) -> Path:
    """It stands in the receipt's place if the step broke down, and says why."""
    return receipt.with_suffix(".error")


class Ledger:
    def __init__(
        self,
        settings: Settings,
        layout: Layout | None = None,
        digests: Digests | None = None,
        begun_ns: int | None = None,
    ) -> None:
        """`begun_ns` is when the invocation began, if this is part of one."""
        self.begun_ns = begun_ns
        self.settings, self.layout = settings, layout or Layout()
        self.digests = digests or Digests(STATE / "digests.json")
        self.detector = ChangeDetector(self.digests)
        self.path_variable = cache(self._path_variable)
        self._operator_key = cache(self._key_of_operator)
        self._receipt = cache(read_receipt)
        self._verdict = cache(self._read_verdict)
        self._whys: dict[tuple[str, Case, str], str | None] = {}
        self.why_golden = cache(self._why_golden)
        self.why_build = cache(self._why_build)
        self.tree_setting = cache(self._tree_setting)
        self._source_digest = cache(lambda source: Sources(source, BUILDS).current_digest(self.digests))
        self._watched = cache(lambda path: digest(self.digests.under(path, [RESULTS])))
        self._ready_program = cache(self._find_ready_program)
        self._kernel_facts = cache(self._facts_of_kernel)
        self._earlier_calls = cache(lambda family, kernel: dict(finds_of(family, kernel)))

    def anew(self) -> "Ledger":
        return Ledger(self.settings, self.layout, self.digests, self.begun_ns)

    def golden_receipt(self, case: Case) -> Path:
        return self.layout.case(case) / "golden.receipt"

    def build_receipt(self, build: Build) -> Path:
        return BUILDS / build.tree.name / f"{build.file_stem}.receipt"

    def run_receipt(self, case: Case, kernel: Kernel) -> Path:
        return self.layout.run(case, kernel.name) / "run.receipt"

    def check_receipt(self, case: Case, kernel: Kernel) -> Path:
        return self.layout.run(case, kernel.name) / "check.receipt"

    def stamp(self, path: Path) -> str:
        receipt = self._receipt(path)
        return receipt["stamp"] if receipt else ""

    def verdict(self, case: Case, kernel: Kernel) -> VerdictRecord | None:
        """The last one, stale or not; None if it is not as the check wrote it."""
        return self._verdict(self.check_receipt(case, kernel))

    def _read_verdict(self, receipt_path: Path) -> VerdictRecord | None:
        receipt, path = self._receipt(receipt_path), receipt_path.parent
        if receipt and self.digests.unchanged(f"{path}/verdict.json", receipt["wrote"]["verdict.json"]):
            verdict: VerdictRecord | None = read_json(path / "verdict.json", FORMAT)
            return verdict
        return None

    def _path_variable(self, setup: Path | None = None) -> str:
        return _environment(setup).get("PATH", "")

    def run_path(self, case: Case, kernel: Kernel) -> str:
        return self._kernel_facts(case.family.name, kernel.name).path_variable

    def watch(self, case: Case, kernel: Kernel | None = None) -> Watch:
        """For the run of that kernel, or else for a step that only the operator's code takes part in."""
        owner = f"{case.family.name}/{kernel.name}" if kernel else case.family.name
        path_variable = self.run_path(case, kernel) if kernel else self.path_variable()
        return Watch(owner, self.digests, path_variable, self.layout.case(case)).announce(self.begun_ns)

    def _key_of_operator(self, family: str) -> Key:
        """Where its code comes from. Which files that code then reads is seen when it runs."""
        file = self.settings.families.files.get(family)
        search_paths = self.settings.content.get("search_paths", {})
        places = [portable_path(str(path)) for path in (sys.prefix, PACKAGE)]
        watched = self.settings.content.get("watched", {}).get(family, ())
        return {
            "the operator's file": portable_path(str(file)) if file else "",
            "the Python environment": digest(places, search_paths.get("PYTHONPATH")),
            **{f"the watched {path}": self._watched(expanded(path)) for path in watched},
        }

    def golden_key(self, case: Case) -> Key:
        key = self._operator_key(case.family.name) | {"the case": digest(case.values)}
        if suite := case.family.suite:
            key["the task's case"] = suite.key(case)
        if name := capture_of(case):
            path = self.settings.captures.get(name)
            key[f"the capture {name}"] = self._watched(expanded(path)) if path else ""
        return key

    def _tree_setting(self, tree: Tree) -> Key:
        env, npus = _environment(tree.setup), None
        if any(kernel.uses_cann and kernel.source == tree.source for kernel in self.settings.all_kernels()):
            npus = accelerators("npu")
        return {
            "the compiler": digest(toolchain(env)),
            "the workspace's place": digest(os.getcwd()),
            "`setup`": self.digests.of(tree.setup) if tree.setup else "",
            "CANN, the driver or the chip": digest(
                npus and cann_version(env), npus and npus.driver, npus and npus.chip
            ),
        }

    def build_key(self, tree: Tree, source_digest: str | None = None) -> Key:
        return self.tree_setting(tree) | {"the source": source_digest or self._source_digest(tree.source)}

    def _facts_of_kernel(self, family: str, name: str) -> _KernelFacts:
        kernel = self.settings.kernel(family, name)
        key = {
            f"`{part}`": digest(getattr(kernel, part))
            for part in ("command", "wrapper", "args", "env", "device", "repeat", "exclusive")
        }
        for part in ("function", "arrays", "layouts", "warm_up", "calls"):
            key[f"`{part}`"] = digest(getattr(kernel, part))
        key["`guards`"] = digest(kernel.guards, kernel.asks_for_guards, kernel.other_shape)
        key["`padded_strides`"] = digest(kernel.layout)
        key["`only`"] = digest(asdict(kernel.only))
        key |= {"the solution": kernel.absent} if kernel.absent else {}
        key["`library_path`"] = digest(list(map(str, kernel.library_path)))
        key["`dumps`"] = digest(kernel.criteria.dumps)
        key["`setup`"] = self.digests.of(kernel.setup) if kernel.setup else ""
        key |= {f"the watched {path}": self._watched(path) for path in kernel.watch}
        key |= {name: digest(path) for name, path in self.settings.content.get("search_paths", {}).items()}
        key["the Python environment"] = self._operator_key(family)["the Python environment"]
        env = _environment(kernel.setup)
        return _KernelFacts(key, (env | dict(kernel.env)).get("PATH", ""), hardware_of(kernel, env))

    def _find_ready_program(self, family: str, name: str) -> Program | None:
        kernel = self.settings.kernel(family, name)
        env = _environment(kernel.setup) | dict(kernel.env)
        return ready_program(kernel, env, self.digests) if kernel.command else None

    def build_facts(self, build: Build) -> BuildFacts | None:
        receipt: Receipt[BuildFacts] | None = self._receipt(self.build_receipt(build))
        return receipt["facts"] if receipt else None

    def run_facts(self, case: Case, kernel: Kernel) -> RunFacts | None:
        receipt: Receipt[RunFacts] | None = self._receipt(self.run_receipt(case, kernel))
        return receipt["facts"] if receipt else None

    def built_program(self, build: Build) -> Program | None:
        return facts["program"] if (facts := self.build_facts(build)) else None

    def program(self, case: Case, kernel: Kernel) -> Program | None:
        """A run that has no build, since it is UNSUPPORTED, must not look at what others' builds make."""
        build = build_for(case, kernel)
        if not build or not (built := self.built_program(build)):
            return None if kernel.source else self._ready_program(case.family.name, kernel.name)
        ready = self._ready_program(case.family.name, kernel.name)
        return ready | {"source_digest": built["source_digest"]} if ready else built

    def program_key(self, case: Case, kernel: Kernel) -> str:
        if program := self.program(case, kernel):
            return program["digest"]
        return self.stamp(self.build_receipt(build)) if (build := build_for(case, kernel)) else ""

    def kernel_key(self, family: str, kernel: Kernel) -> Key:
        return self._kernel_facts(family, kernel.name).key

    def hardware(self, family: str, kernel: Kernel) -> Hardware:
        return self._kernel_facts(family, kernel.name).hardware

    def earlier_call(self, case: Case, kernel: Kernel) -> Case | None:
        """The one after which a search saw it fail."""
        return (
            self._earlier_calls(case.family, kernel.name).get(case)
            if kernel.function and kernel.other_shape
            else None
        )

    def forget_earlier_calls(self) -> None:
        self._earlier_calls.cache_clear()

    def run_key(self, case: Case, kernel: Kernel) -> Key:
        program, host, earlier = self.program(case, kernel), case.family.host, self.earlier_call(case, kernel)
        call = host.arguments(Launch(case, 0, tuple(range(case.ranks)), 0, Path("data"), Path("output")))
        return self.kernel_key(case.family.name, kernel) | {
            **({"the earlier call": earlier.name} if earlier else {}),
            "the golden": self.stamp(self.golden_receipt(case)),
            "the program": self.program_key(case, kernel),
            "`tuning`": digest(kernel.tuning_for(case)),
            "the outputs' dtypes": digest([tensor.dtype for tensor in computed_outputs(case, kernel)])
            if program and is_hosted(kernel, program)
            else "",
            "the host convention": digest(list(map(str, call)), host.cwd, host.data, host.output),
        }

    def criteria_key(self, family: str, kernel: Kernel, usual_rounding: Mapping[str, str]) -> Key:
        criteria = asdict(kernel.criteria) | {"rounding": {**usual_rounding, **kernel.criteria.rounding}}
        criteria["intermediates"] = criteria["arithmetic"].pop("intermediates")
        return {f"`{name}`": digest(value) for name, value in criteria.items()} | self._operator_key(family)

    def check_key(self, case: Case, kernel: Kernel) -> Key:
        key = self.criteria_key(case.family.name, kernel, case.family.rounding_for(case, {}))
        return key | {"the run": self.stamp(self.run_receipt(case, kernel))}

    def why(self, path: Path, key: Key, path_variable: str | None = None) -> str | None:
        programs = self.path_variable() if path_variable is None else path_variable
        reason = why_stale(self._receipt(path), path, key, self.detector, programs, self.begun_ns)
        if reason and error_file(path).is_file():
            return f"could not be made: {error_file(path).read_text('utf-8')}"
        return reason

    def _why_golden(self, case: Case) -> str | None:
        return self.why(self.golden_receipt(case), self.golden_key(case))

    def _why_build(self, build: Build) -> str | None:
        """Any file of the source folder may matter, so any change there leads to a build. Right after one,
        only files that it read count: the folder may hold this very invocation's log."""
        path = self.build_receipt(build)
        receipt = self._receipt(path)
        just_built = receipt and is_from_since(path, self.begun_ns)
        source = receipt["key"].get("the source") if receipt and just_built else None
        return self.why(path, self.build_key(build.tree, source), self.path_variable(build.tree.setup))

    def why_run(self, case: Case, kernel: Kernel) -> str | None:
        """Given that its golden and its build are up to date."""
        if (key := ("run", case, kernel.name)) not in self._whys:
            self._whys[key] = self._why_run(case, kernel)
        return self._whys[key]

    def _why_run(self, case: Case, kernel: Kernel) -> str | None:
        reason = self.why(
            self.run_receipt(case, kernel), self.run_key(case, kernel), self.run_path(case, kernel)
        )
        if reason or not (facts := self.run_facts(case, kernel)):
            return reason
        if facts["success"] != kernel.criteria.success and any(any(r["left_out"]) for r in facts["repeats"]):
            return "`success` changed, and a part of the log is left out"
        if facts["scheduled"] and facts["host"] != socket.gethostname():
            return None  # the node's hardware cannot be seen from here
        if facts["hardware"] != self.hardware(case.family.name, kernel):
            return "CANN, the driver or the chip changed"
        if facts["lacked_cards"] and not _environment(kernel.setup):
            return "`setup` fails"
        try:
            is_same = not facts["lacked_cards"] or facts["reason"] == why_no_cards(
                case, kernel, self.settings.devices
            )
        except Refusal:
            is_same = False
        return None if is_same else "the cards changed"

    def why_check(self, case: Case, kernel: Kernel) -> str | None:
        """Given that its run is up to date."""
        if (key := ("check", case, kernel.name)) not in self._whys:
            self._whys[key] = self.why(self.check_receipt(case, kernel), self.check_key(case, kernel))
        return self._whys[key]

    def why_inputs(self, case: Case, kernel: Kernel, trusts_build: bool = False) -> str | None:
        """Why the run's golden or program does not speak for today's sources.

        A job on a cluster's node cannot verify a build, and so has to trust that of its own kernel.
        """
        build = None if trusts_build else build_for(case, kernel)
        if reason := self.why_golden(case):
            return f"golden: {reason}"
        return f"build: {reason}" if build and (reason := self.why_build(build)) else None

    def why_output(self, case: Case, kernel: Kernel, trusts_build: bool = False) -> str | None:
        """The same for what the run wrote."""
        if reason := self.why_inputs(case, kernel, trusts_build):
            return reason
        return f"run: {reason}" if (reason := self.why_run(case, kernel)) else None

    def why_verdict(self, case: Case, kernel: Kernel, trusts_build: bool = False) -> str | None:
        """The same for its verdict."""
        if reason := self.why_output(case, kernel, trusts_build):
            return reason
        return f"check: {reason}" if (reason := self.why_check(case, kernel)) else None
