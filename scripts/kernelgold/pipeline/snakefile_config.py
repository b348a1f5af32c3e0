"""Where a Snakefile's `config` came from, so that its files can be read again with their line numbers."""

from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import yaml
from snakemake.utils import update_config

from kernelgold.config.document import Loader, top_level_keys
from kernelgold.config.load import ConfigSources
from kernelgold.pipeline.request import KEY
from kernelgold.pipeline.snakemake_internals import Internals


def _parsed(file: Path) -> Any:
    try:
        return yaml.load(file.read_bytes(), Loader) or {}
    except yaml.YAMLError:  # JSON with tabs, say; its keys then count as set by the Snakefile
        return {}


def config_sources(internals: Internals, config: Mapping[str, object]) -> ConfigSources:
    """A key whose value is not what the files give was set by the Snakefile's code, or for its module."""
    named, given = internals.config_files()
    words = {key: value for key, value in internals.config_words().items() if key != KEY}
    from_files: dict[str, object] = {}
    for content in (*map(_parsed, (*named, *given)), deepcopy(words)):
        update_config(from_files, content)
    present = [key for key in top_level_keys() if key in config]
    own = {key: config[key] for key in present if config[key] != from_files.get(key)}
    withheld = [key for key in top_level_keys() if key not in config]
    return ConfigSources(given, words | own, named, withheld)
