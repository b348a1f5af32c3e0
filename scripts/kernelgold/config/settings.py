"""All of a checked config but its cases, in a form that can be handed to jobs as JSON."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from kernelgold.config.kernel import Kernel
from kernelgold.families import Families
from kernelgold.system.errors import Refusal, unknown


class SettingsContent(TypedDict, total=False):
    operators: list[str]
    defined_in: dict[str, str]  # the operator file of each family, so that a job loads only its own
    watched: dict[str, list[str]]  # by family
    search_paths: dict[str, str]  # as they were for Snakemake, whatever a cluster adds for its jobs
    kernels: dict[str, dict[str, dict[str, Any]]]  # by family and name, the keys as the schema has them
    devices: dict[str, list[int]]
    captures: dict[str, str]
    search: dict[str, dict[str, Any]]  # by family, as it is written
    tasks_use_torch: bool
    listed: dict[str, list[str]]  # the cases of each family whose search may have to keep to their builds


class Settings:
    def __init__(self, content: SettingsContent, families: Families | None = None) -> None:
        self.content = content
        self.families = families or Families(content.get("operators", ()), content.get("defined_in"))
        self.devices: Mapping[str, Sequence[int]] = content.get("devices", {})
        self.captures: Mapping[str, str] = content.get("captures", {})
        self.searches: Mapping[str, Mapping[str, Any]] = content.get("search", {})
        self._kernels: dict[str, list[Kernel]] = {}

    def kernels(self, family: str) -> list[Kernel]:
        if family not in self._kernels:
            declared = self.content.get("kernels", {}).get(family, {}).items()
            self._kernels[family] = [Kernel.declared(self.families[family], *kernel) for kernel in declared]
        return self._kernels[family]

    def all_kernels(self) -> list[Kernel]:
        return [kernel for family in self.content.get("kernels", {}) for kernel in self.kernels(family)]

    def kernel(self, family: str, name: str) -> Kernel:
        for kernel in self.kernels(family):
            if kernel.name == name:
                return kernel
        raise Refusal(unknown(f"{family} kernel", name, (kernel.name for kernel in self.kernels(family))))

    def for_kernel(self, family: str, name: str) -> SettingsContent:
        """The content with only this kernel."""
        return {
            **self.content,
            "listed": {},
            "kernels": {family: {name: self.content["kernels"][family][name]}},
        }
