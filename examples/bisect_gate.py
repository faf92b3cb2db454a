"""The gate as a test for `git bisect run`. Copy it out of the work tree; see docs/how-to/track-history.md.

Usage: python bisect_gate.py PYTEST_ARGUMENT...
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

GOOD, BAD, SKIP = 0, 1, 125


def judge(results, pytest_status):
    judgements = [judgement for verdict in results.get("verdicts", []) for judgement in verdict["judgements"]]
    if any(judgement["verdict"] == "regressed" and judgement.get("fails") for judgement in judgements):
        return BAD
    references = {each["id"] for each in results["benchmarks"] if not each.get("policy", {}).get("gate", True)}
    main = {each["judgements"][0]["verdict"] for each in results.get("verdicts", []) if each["id"] not in references}
    # Anything but a clear pass says nothing about this revision: inconclusive, incomparable, missing, a failed test.
    return GOOD if pytest_status == 0 and main and main <= {"unchanged", "improved"} else SKIP


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "results.json")
        # Python takes cached bytecode for current if a checkout keeps a file's size and falls in the same second.
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, "-m", "pytest", f"--gpuperf-json={path}", *sys.argv[1:]]
        status = subprocess.run(command, env=environment).returncode
        return judge(json.loads(path.read_bytes()), status) if path.exists() else SKIP


if __name__ == "__main__":
    sys.exit(main())
