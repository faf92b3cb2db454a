"""Errors whose message is all that the user needs: they are shown without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class GpuperfError(Exception):
    """What happened, where, and what to do next."""


class BackendUnavailableError(GpuperfError):
    """This machine cannot run the backend that was asked for."""


@contextmanager
def system_errors() -> Iterator[None]:
    """An error of the system, such as a full disk or a folder that may not be read, as a message."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (OSError, RuntimeError) as error:
        # Before Python 3.13, pathlib wraps a loop of links in a RuntimeError.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        reason = cause.strerror or str(cause)
        raise GpuperfError(f"cannot use {cause.filename}: {reason}" if cause.filename else reason) from None
