"""Run everything that needs a real GPU, within eight minutes. tests/card/README.md lists the steps.

Run: python benchmarks/on_card.py
"""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).resolve().parents[1]))  # a checkout that is not installed
    from card_suite.command import main

    sys.exit(main())
