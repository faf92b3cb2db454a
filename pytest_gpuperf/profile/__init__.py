"""The profile explorer as a library: `load` gives a view, and each analysis takes one and returns a frozen record.

    view = profile.load("trace.json.gz").region("ProfilerStep#7")
    for row in profile.kernels(view, n=5).kernels:
        print(row.kernel, row.time_ns)

The names in `__all__` and the fields of the records are public. The modules are not.
"""

import lazy_loader

# The stub beside this file lists the names. Each is imported on first use, as starting up is much of a load's time.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
