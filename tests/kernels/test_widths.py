import os
import platform
import subprocess
import sys

import pytest

from fastml.kernels.processor import FEATURES, NAME, PROCESSORS

# Where the processor has them, each width also gets only its own instructions.
INSTRUCTIONS = {
    "avx2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"},
    "baseline": {"NUMBA_CPU_NAME": "generic"},
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in PROCESSORS if name != NAME]
)
def test_marked_tests_pass_at_another_width(name, request):
    environment = {**os.environ, "FASTML_PROCESSOR": name}
    if platform.machine() == "x86_64" and PROCESSORS[name].needs <= FEATURES:
        environment |= INSTRUCTIONS.get(name, {})
    command = [sys.executable, "-m", "pytest", "-qx", "-m", "every_width", "-p", "no:cacheprovider"]
    run = subprocess.run(
        command, cwd=request.config.rootpath, env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout[-4000:] + run.stderr[-4000:]
