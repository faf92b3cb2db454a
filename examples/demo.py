"""Saves a baseline of a copy of test_springs.py, edits one line of it, and runs the gate, which must fail.

With a GPU the kernel is timed. With none it is compiled, and its machine code is compared. Run: make demo
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import cupy

EXAMPLE = Path(__file__).with_name("test_springs.py")
BEFORE, AFTER = "speed -= 0.01f * position;", "speed -= 0.01 * position;"


def pytest(folder: Path, *options: str) -> subprocess.CompletedProcess[str]:
    print(f"\n$ {shlex.join(['pytest', *options])}", flush=True)
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "COLUMNS": "100"}
    command = [sys.executable, "-m", "pytest", *options]
    done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True, check=False)
    print(done.stdout, end="")
    return done


def has_gpu() -> bool:
    try:
        return cupy.cuda.runtime.getDeviceCount() > 0
    except cupy.cuda.runtime.CUDARuntimeError:
        return False


def main() -> str | None:
    with tempfile.TemporaryDirectory(prefix="gpuperf-demo-") as name:
        folder = Path(name)
        (folder / "pytest.ini").write_text("[pytest]\naddopts = -q\n")
        backend = [] if has_gpu() else ["--gpuperf-backend=compile"]
        copy = Path(shutil.copy(EXAMPLE, folder))
        if pytest(folder, "--gpuperf-save", "baseline", *backend).returncode:
            return "The baseline could not be saved."
        print(f"\nOne line of the copy is edited:\n- {BEFORE}\n+ {AFTER}")
        copy.write_text(copy.read_text().replace(BEFORE, AFTER))
        gated = pytest(folder, "--gpuperf", *backend)
    if gated.returncode != 1 or "fp64" not in gated.stdout:
        return "The gate should have failed and named the fp64 instructions, and did not."
    print("\nThe gate failed, as it should, and named the instructions.")
    return None


if __name__ == "__main__":
    sys.exit(main())
