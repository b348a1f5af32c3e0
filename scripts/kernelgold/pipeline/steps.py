"""The four steps. Each removes its receipt first and writes it last, so a kill only leaves it stale."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from kernelgold.building.program import Failure
from kernelgold.building.tree import Build, Tree, build_for
from kernelgold.checking.verdict import VerdictRecord
from kernelgold.config.kernel import Kernel
from kernelgold.machine.cards import TooFewCards
from kernelgold.machine.environment import environment_after
from kernelgold.operator.family import Case
from kernelgold.operator.golden import write_golden
from kernelgold.pipeline.invocation import Invocation
from kernelgold.pipeline.ledger import BuildFacts, Key, Ledger
from kernelgold.pipeline.programs import build_in
from kernelgold.pipeline.replay import write_replay
from kernelgold.running.launch import Launcher, why_no_cards
from kernelgold.running.run import RunFacts, blank_facts, run_repeats
from kernelgold.running.sizes import other_shape
from kernelgold.running.torch_servers import TorchServers
from kernelgold.system.blocks import thread_count
from kernelgold.system.digests import changed_paths, digest
from kernelgold.system.disk import disk_full
from kernelgold.system.errors import Refusal
from kernelgold.system.files import remove, write_json
from kernelgold.system.paths import BUILDS, RUN_FILES, programs_file
from kernelgold.watching.receipts import read_receipt, write_receipt
from kernelgold.watching.side_effects import BUILD_OF
from kernelgold.watching.states import state_at
from kernelgold.watching.watch import Watch, prune_reads

_LOADER_CACHE = "/etc/ld.so.cache"  # where the loader finds a library last; it reads that unseen


def unless_edited(before: Key, after: Key) -> Key:
    """The step may have met either version of a file that was edited meanwhile."""
    return before | dict.fromkeys(changed_paths(before, after), "")


def reads_of_a_run(watch: Watch) -> str:
    return watch.record({_LOADER_CACHE: ["", state_at(_LOADER_CACHE, watch.digests)]})


def golden_step(ledger: Ledger, case: Case, scratch: Path) -> None:
    receipt, folder, key = ledger.golden_receipt(case), ledger.layout.golden(case), ledger.golden_key(case)
    for old in (receipt, folder, folder.with_name("reference")):
        remove(old)
    write_golden(case, scratch, ledger.settings.devices.get("npu"), ledger.settings.captures)
    folder.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(scratch, folder)
    write_receipt(
        receipt,
        unless_edited(key, ledger.anew().golden_key(case)),
        [folder],
        None,
        ledger.watch(case).record(),
    )


def build_step(
    ledger: Ledger, tree: Tree, targets: Sequence[str], held: Sequence[int] = ()
) -> dict[str, str]:
    """Returns why each target that failed did so."""
    receipts = {name: ledger.build_receipt(Build(tree, name)) for name in targets}
    for receipt in receipts.values():
        remove(receipt)
    owner, folder = f"{BUILD_OF}{tree.name if tree.script else tree.source}", BUILDS / tree.name
    watch = Watch(owner, ledger.digests, ledger.path_variable(tree.setup))
    built = build_in(folder, tree, targets, ledger.tree_setting(tree), watch, held)
    if any("No space left" in line for failure in built.failures.values() for line in failure["log"]):
        raise disk_full()
    key = ledger.build_key(tree, built.source_digest)
    for name, receipt in receipts.items():
        facts = BuildFacts(program=built.programs.get(name), failure=built.failures.get(name))
        files = facts["program"]["files"] if facts["program"] else []
        write_receipt(
            receipt,
            key,
            [Path(file) for file in files if Path(file).is_relative_to(folder)],
            facts,
            built.reads,
        )
    prune_reads(
        folder, (kept.get("reads", "") for path in folder.glob("*.receipt") if (kept := read_receipt(path)))
    )
    executables = {name: program["words"][0] for name, program in built.programs.items()}
    write_json(programs_file(tree.name), {"format": 1, "programs": executables}, indent=2)
    return {name: failure["reason"] for name, failure in built.failures.items()}


def run_step(
    ledger: Ledger,
    case: Case,
    kernel: Kernel,
    scratch: Path,
    held: Sequence[int] = (),
    invocation: Invocation | None = None,
) -> RunFacts:
    folder, watch = ledger.layout.run(case, kernel.name), ledger.watch(case, kernel)
    key, program = ledger.run_key(case, kernel), ledger.program(case, kernel)
    remove(ledger.check_receipt(case, kernel))
    remove(ledger.run_receipt(case, kernel))
    # A debugger may be at work in replay/.
    for old in folder.iterdir() if folder.is_dir() else ():
        if RUN_FILES.fullmatch(old.name) and old.name not in ("replay", "run.log"):
            remove(old)
    folder.mkdir(parents=True, exist_ok=True)
    facts = blank_facts(kernel, program, {})
    wrote = []
    try:
        env = environment_after(kernel.setup)
        facts = blank_facts(kernel, program, env)
        if not _cannot_start(ledger, case, kernel, facts) and program:
            launcher = Launcher(case, kernel, program, ledger.settings.devices, thread_count(), held)
            launcher = replace(
                launcher, other_shape=ledger.earlier_call(case, kernel) or other_shape(case, kernel)
            )
            if invocation and invocation.has_warm_process:
                launcher = replace(launcher, servers=TorchServers(invocation.folder, invocation.lock, watch))
            wrote = write_replay(folder, launcher, ledger.settings)
            if (
                ran := run_repeats(launcher, ledger.layout.golden(case), folder, scratch, facts)
            ) is not launcher:
                write_replay(folder, ran, ledger.settings)
    except TooFewCards as lack:
        facts["not_started"], facts["reason"], facts["lacked_cards"] = "UNSUPPORTED", str(lack), True
    except Refusal as refusal:
        facts["not_started"], (facts["reason"], *facts["log"]) = "BUILD_ERROR", refusal.problems
    (folder / "output").mkdir(exist_ok=True)
    wrote += [path for path in folder.glob("[ol]*") if RUN_FILES.fullmatch(path.name)]
    key = unless_edited(key, ledger.anew().run_key(case, kernel))
    write_receipt(ledger.run_receipt(case, kernel), key, wrote, facts, reads_of_a_run(watch))
    return facts


def _cannot_start(ledger: Ledger, case: Case, kernel: Kernel, facts: RunFacts) -> bool:
    """If so, `facts` says why."""
    build = build_for(case, kernel)
    if reason := kernel.why_unsupported(case):
        facts["not_started"], facts["reason"] = "UNSUPPORTED", reason
    elif build and facts["program"] is None:
        built = ledger.build_facts(build)
        failure = (built["failure"] if built else None) or Failure(reason="it was not built", log=[])
        facts["not_started"], facts["reason"], facts["log"] = "BUILD_ERROR", failure["reason"], failure["log"]
    elif kernel.build and (program := facts["program"]) and program["words"][0] not in program["files"]:
        facts["not_started"] = "BUILD_ERROR"
        facts["reason"] = f"the build left no {kernel.command[0]} in {kernel.source}, the workspace or PATH"
    elif reason := why_no_cards(case, kernel, ledger.settings.devices):
        facts["not_started"], facts["reason"], facts["lacked_cards"] = "UNSUPPORTED", reason, True
    return facts["not_started"] is not None


def check_step(ledger: Ledger, case: Case, kernel: Kernel) -> VerdictRecord:
    from kernelgold.checking.expecting.golden import Golden
    from kernelgold.pipeline.judge import judge_run
    from kernelgold.pipeline.references import keep_reference

    folder, key = ledger.layout.run(case, kernel.name), ledger.check_key(case, kernel)
    for old in (ledger.check_receipt(case, kernel), folder / "verdict.json", folder / "heat"):
        remove(old)
    if not (facts := ledger.run_facts(case, kernel)):
        raise Refusal(f"the run of {case} on {kernel.name} has gone from {folder}")
    kept = ledger.layout.case(case) / "reference"
    current = kept / digest(ledger.stamp(ledger.golden_receipt(case)), ledger.golden_key(case))[:12]
    for outdated in (path for path in kept.glob("*") if path != current):
        shutil.rmtree(outdated, ignore_errors=True)  # another kernel's check may be at it too
    watch = ledger.watch(case)
    golden = Golden.of(
        case, ledger.layout.golden(case), partial(keep_reference, current, watch, ledger.begun_ns)
    )
    write_json(folder / "verdict.json", verdict := judge_run(case, golden, kernel, folder, facts), indent=2)
    key = unless_edited(key, ledger.anew().check_key(case, kernel))
    wrote = [folder / "verdict.json", *folder.glob("heat")]
    write_receipt(ledger.check_receipt(case, kernel), key, wrote, None, watch.record())
    return verdict
