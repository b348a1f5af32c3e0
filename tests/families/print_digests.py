"""Prints a digest of each golden file of many cases, to be compared between two Python environments."""

import hashlib
import tempfile
from pathlib import Path

from kernelgold.commands.audit.emulator import probes_of
from kernelgold.config.load import ConfigSources, load_config
from kernelgold.operator.golden import write_golden

cases = [
    case for file in ([], ["examples/rmsnorm/config.yaml"]) for case in load_config(ConfigSources(file)).cases
]
probes = [probe for case in cases[::2] for _, probe in probes_of(case)]
for case in dict.fromkeys([*cases, *probes]):
    with tempfile.TemporaryDirectory() as folder:
        write_golden(case, Path(folder))
        for tensor in case.family.tensors(case):
            print(case, tensor.file, hashlib.sha256(Path(folder, tensor.file).read_bytes()).hexdigest()[:16])
