"""`kernelgold audit`: which faults the check would catch on a case."""

from kernelgold.commands.audit.report import run_audit

__all__ = ["run_audit"]
