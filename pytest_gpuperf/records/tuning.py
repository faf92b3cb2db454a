"""What an autotuner picked."""

from msgspec import Struct


class Choice(Struct, frozen=True, kw_only=True):
    """The configuration that one tuned kernel ran with."""

    kernel: str
    config: str
    offered: str
    """A digest of the configurations that the autotuner had to pick from, and of the arguments that it tunes by."""
    source: str
    """A digest of the kernel's source."""


Choices = tuple[Choice, ...]
"""Of one call, in the order of their first launches."""
