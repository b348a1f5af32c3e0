"""The name under which users' copies of the drop-in scripts import them."""

from kernelgold.commands.dropins import run

__all__ = ["run"]
