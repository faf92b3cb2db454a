"""The explorer's builder, with a short way to add each kind of span."""

from functools import partialmethod

from pytest_gpuperf import profile
from pytest_gpuperf.profile import builder
from pytest_gpuperf.profile.view import select


class Builder(builder.Builder):
    def span(self, table, name, start_ns, duration_ns, **row):
        return self.add(table, name=name, start_ns=start_ns, duration_ns=duration_ns, **row)

    kernel = partialmethod(span, "kernels")
    copy = partialmethod(span, "copies")
    call = partialmethod(span, "calls")
    op = partialmethod(span, "ops")
    range = partialmethod(span, "ranges")
    frame = partialmethod(span, "frames")


def load(*paths, progress=None):
    """The model's tables, in place of a view of them."""
    return select(profile.load(*paths, progress=progress)).profile
