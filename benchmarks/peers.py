"""Run gpuperf's timers beside its peers on one card, and check every target.

benchmarks/README.md has the method.

Run: python benchmarks/peers.py [--quick]
"""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).resolve().parents[1]))  # a checkout that is not installed
    from peer_suite.command import main

    sys.exit(main())
