import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.needs("numba-cuda")
def test_the_same_source_compiles_to_ptx():
    # In its own process, since numba-cuda changes Numba's registries as it is imported.
    script = Path(__file__).with_name("compile_for_gpu.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    assert ".target sm_90" in done.stdout
    assert ".entry" in done.stdout
    assert "NRT_" not in done.stdout  # no allocation, no reference counts
