"""The benchmarks must see the memory of steps, which run in a server that nothing waits for."""

from benchmarks.processes import cost_of

ORPHAN = """
import os

ended, living = os.pipe()
if not os.fork():
    os.close(living)
    os.read(ended, 1)
    taken = b"x" * 300_000_000
"""


def test_the_peak_counts_a_process_that_outlives_the_command(tmp_path):
    (tmp_path / "orphan.py").write_text(ORPHAN)
    assert 300 <= cost_of("orphan", cwd=tmp_path).peak_mb < 400
