"""The shared libraries that a process has loaded, extension modules among them."""

import re

_LIBRARY = re.compile(r"\.(so(\.\d+)*|pyd|dll)$")


def loaded_libraries() -> tuple[str, ...] | None:
    import psutil  # only for `gpuperf ab` and `refresh`, where every child imports this module

    if not hasattr(psutil.Process, "memory_maps"):  # as on macOS
        return None
    return tuple(mapping.path for mapping in psutil.Process().memory_maps() if _LIBRARY.search(mapping.path))
