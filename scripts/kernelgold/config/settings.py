"""All of a checked config but its cases, in a form that can be handed to jobs as JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

from kernelgold.config.kernel import Kernel
from kernelgold.families import Families
from kernelgold.system.errors import Refusal, unknown


class Settings:
    def __init__(self, content: Mapping[str, Any]) -> None:
        self.content = {key: content[key] for key in ("operators", "kernels", "devices") if key in content}
        self.families = Families(content.get("operators", ()))
        self.devices: Mapping[str, Sequence[int]] = content.get("devices", {})
        self._kernels: dict[str, list[Kernel]] = {}

    def kernels(self, family: str) -> list[Kernel]:
        if family not in self._kernels:
            declared = self.content.get("kernels", {}).get(family, {}).items()
            self._kernels[family] = [Kernel.declared(self.families[family], *kernel) for kernel in declared]
        return self._kernels[family]

    def all_kernels(self) -> list[Kernel]:
        return [kernel for family in self.content.get("kernels", {}) for kernel in self.kernels(family)]

    def kernel(self, family: str, name: str) -> Kernel:
        kernels = {kernel.name: kernel for kernel in self.kernels(family)}
        if name not in kernels:
            raise Refusal(unknown(f"{family} kernel", name, kernels))
        return kernels[name]

    def for_kernel(self, family: str, name: str) -> dict[str, Any]:
        """The content with only this kernel."""
        return self.content | {"kernels": {family: {name: self.content["kernels"][family][name]}}}
