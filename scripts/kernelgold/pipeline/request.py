"""What one of our commands wants of the Snakemake that it starts. It travels as one key of `--config`."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from urllib.parse import quote, unquote

from kernelgold.pipeline.selection import Selection
from kernelgold.system.paths import PASSED

KEY = "kernelgold"


@dataclass(frozen=True)
class CommandRequest:
    selection: Selection = field(default_factory=Selection)
    describe_to: str = ""  # only write to this file where the Snakefile takes its config from
    failure_sign: str = ""  # a file to make if a kernel ran and failed

    @staticmethod
    def read(words: Mapping[str, object]) -> CommandRequest:
        if KEY not in words:
            return CommandRequest()
        content = json.loads(unquote(str(words[KEY])))
        return CommandRequest(Selection(**content.pop("selection")), **content)

    def command(self, flags: Sequence[str] = ()) -> list[str]:
        """Of two `--config` Snakemake takes only the last, so ours joins the user's."""
        words = [
            part
            for flag in flags
            for part in (flag.split("=", 1) if flag.startswith("--config=") else [flag])
        ]
        if not (places := [index for index, word in enumerate(words) if word in ("--config", "-C")]):
            words, places = [*words, "--config"], [len(words)]
        words.insert(places[-1] + 1, f"{KEY}={quote(json.dumps(asdict(self)))}")
        return [sys.executable, "-P", "-m", "snakemake", str(PASSED), *words]
