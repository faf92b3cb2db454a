"""The live monitor: snapshots of the machine, the text and the screen that show them, and the stress test."""

from pytest_gpuperf.device.status_files import transfer

__all__ = ["transfer"]
