"""The program that a search runs on each of its cases."""

from collections.abc import Collection, Sequence
from pathlib import Path

from kernelgold.building.program import Built, Failure, Program, ready_program
from kernelgold.building.tree import Build, Tree, build_for
from kernelgold.config.kernel import Kernel
from kernelgold.config.searches import with_usual_data
from kernelgold.machine.environment import environment_after
from kernelgold.operator.family import Case
from kernelgold.pipeline.ledger import Ledger
from kernelgold.system.digests import Digests
from kernelgold.system.errors import Refusal
from kernelgold.watching.watch import Watch


def build_in(
    folder: Path,
    tree: Tree,
    targets: Sequence[str],
    setting: dict[str, str],
    watch: Watch,
    held: Sequence[int],
) -> Built:
    if tree.script:
        from kernelgold.building.script import build_with_script

        return build_with_script(tree, folder, setting, watch, held)
    from kernelgold.building.build import build_tree

    return build_tree(tree, targets, folder, setting, watch, held)


class Programs:
    """The builds in `made` are the workspace's, and up to date. Any other is made in `folder`."""

    def __init__(
        self,
        kernel: Kernel,
        folder: Path,
        ledger: Ledger | None = None,
        made: Collection[Build | None] = (),
        held: Sequence[int] = (),
    ) -> None:
        self._kernel, self._folder, self._ledger, self._made, self._held = kernel, folder, ledger, made, held
        self._digests = ledger.digests if ledger else Digests()
        self._outcomes: dict[Build | None, Program | Failure] = {}

    def _built(self, build: Build) -> Program | Failure:
        if self._ledger and build in self._made and (facts := self._ledger.build_facts(build)):
            return facts["program"] or facts["failure"] or Failure(reason="it was not built", log=[])
        path_variable = environment_after(build.tree.setup).get("PATH", "")
        watch = Watch(f"the search of {self._kernel.name}", self._digests, path_variable)
        built = build_in(self._folder / build.tree.name, build.tree, [build.target], {}, watch, self._held)
        return built.programs.get(build.target) or built.failures[build.target]

    def _outcome(self, build: Build | None) -> Program | Failure:
        kernel = self._kernel
        if build and ("reason" in (built := self._built(build)) or not kernel.command):
            return built
        program = ready_program(kernel, environment_after(kernel.setup) | dict(kernel.env), self._digests)
        if build and program["words"][0] not in program["files"]:
            return Failure(reason=f"the build left no {kernel.command[0]} in {kernel.source}", log=[])
        return program

    def __call__(self, case: Case) -> Program:
        if (build := build_for(with_usual_data(case, self._kernel), self._kernel)) not in self._outcomes:
            self._outcomes[build] = self._outcome(build)
        if "reason" in (outcome := self._outcomes[build]):
            raise Refusal(outcome["reason"], *outcome["log"])  # type: ignore[typeddict-item]
        return outcome
