"""Counts the harmful edits that the gate fails with no GPU, and the harmless ones that it passes."""

import argparse
from collections import Counter

from edit_suite import held_out, shaping

from pytest_gpuperf.kernels.code.nvrtc import nvrtc_version


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default="sm_80,sm_90,sm_120", help="comma-separated; default: %(default)s")
    parser.add_argument("--verbose", action="store_true", help="print every edit, and not only the wrong verdicts")
    options = parser.parse_args()
    print(f"NVRTC {nvrtc_version()}")
    for architecture in options.arch.split(","):
        for name, suite in (("shaping", shaping), ("held out", held_out)):
            for kind, edits in (("harmful", suite.HARMFUL), ("harmless", suite.HARMLESS)):
                outcomes = Counter()
                for edit in edits:
                    outcome, reason = edit.judge(architecture)
                    outcomes[outcome] += 1
                    if (wrong := (outcome == "fails") != (kind == "harmful")) or options.verbose:
                        print(f"  {'WRONG ' if wrong else ''}{outcome}: {edit.kernel}, {edit.what}: {reason}")
                counts = ", ".join(f"{outcome} {outcomes[outcome]}" for outcome in ("fails", "shown", "silent"))
                print(f"{architecture}, {name}, {len(edits)} {kind}: {counts}", flush=True)


if __name__ == "__main__":
    main()
