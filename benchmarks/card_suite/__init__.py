"""The parts of benchmarks/on_card.py."""
