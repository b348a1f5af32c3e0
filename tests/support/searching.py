"""Spaces of cases, and `kernelgold test` in a folder of its own."""

import json
import shutil

import kernelgold as kg
from helpers import ROOT
from kernelgold.config.kernel import Kernel
from kernelgold.config.searches import Search
from kernelgold.operator.family import make_case
from kernelgold.search.space import Space
from workspaces import Workspace


def twice(x):
    return 2 * x


TWICE = kg.family_of(twice, {"x": "rows width"}, {"y": "rows width"})


def case(rows=1, width=1, **options):
    return make_case(TWICE, {"rows": rows, "width": width, **options})


def space_of(family=TWICE, keys=None, **written):
    kernel = Kernel.declared(family, "k", {"command": ["true"], **(keys or {})})
    return Space(family, kernel, Search.read(family, written, kernel).limits)


class Folder(Workspace):
    """With searched.py, and no workspace."""

    def __init__(self, root):
        super().__init__(root / "folder", create=False)
        for folder in (self.path, temporary := root / ("long" * 30)):
            folder.mkdir()
        self.env["TMPDIR"] = str(temporary)
        shutil.copy(ROOT / "tests/projects/searched.py", self.path)

    def words(self, kernel, *more, against="reference"):
        functions = (f"searched.py:{kernel}", "--against", f"searched.py:{against}")
        return "kernelgold", "test", *functions, "x=rows width", "--set", "arrays=numpy", *more

    def test(self, kernel, *more, status, against="reference"):
        """Its output and its JSON."""
        file = self.path.parent / "outcome.json"
        invoked = self.start(*self.words(kernel, *more, "--json", file, against=against))
        output = invoked.communicate(timeout=500)[0].decode()
        assert invoked.returncode == status and "kernelgold/" not in output, output
        return output, json.loads(file.read_text())
