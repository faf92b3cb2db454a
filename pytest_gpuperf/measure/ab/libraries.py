"""The shared libraries that a process has loaded, extension modules among them."""

import re

_LIBRARY = re.compile(r"\.so(\.\d+)*$")


def loaded_libraries() -> tuple[str, ...]:
    import psutil  # only for `gpuperf ab` and `refresh`, where every child imports this module

    return tuple(mapping.path for mapping in psutil.Process().memory_maps() if _LIBRARY.search(mapping.path))
