"""The digests that steps keep for each other."""

import json

from kernelgold.system.digests import Digests


def test_saving_keeps_what_another_process_has_saved_and_drops_what_has_changed(tmp_path):
    cache, files = tmp_path / "digests.json", [tmp_path / name for name in "abc"]
    for file in files:
        file.write_text(file.name)
    first, second = Digests(cache), Digests(cache)
    first.of(files[0]), second.of(files[1]), second.of(files[2])
    second.save()
    files[2].write_text("edited")
    first.save()
    assert json.loads(cache.read_text())["files"].keys() == {str(files[0]), str(files[1])}
