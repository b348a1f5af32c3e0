"""The time of a task's own reference, on the device that the solution has just had."""

from dataclasses import replace

from kernelgold.building.program import ready_program
from kernelgold.config.kernel import OWN_PYTHON
from kernelgold.machine.environment import environment_after
from kernelgold.running.launch import Launcher
from kernelgold.system.digests import Digests


def of_the_reference(launcher: Launcher) -> Launcher | None:
    """None where the suite measures no speed."""
    kernel, suite = launcher.kernel, launcher.case.family.suite
    if not (suite and suite.timed and suite.is_own(launcher.case)) or kernel.device == "sim":
        return None
    command = kernel.command if kernel.function else [OWN_PYTHON]
    own = replace(
        kernel, function=suite.timed, command=command, arrays="torch", source=None, wrapper=(), args=()
    )
    program = ready_program(own, environment_after(own.setup) | dict(own.env), Digests())
    return replace(launcher, kernel=own, program=program)
