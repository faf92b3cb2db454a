"""A kernel's source together with the user's own headers. CUDA's and CuPy's headers go by their versions."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
_PATH_OPTION = re.compile(r"^\s*(?:(-I|--include-path)|-include|--pre-include)[=\s]*(.+)$", re.MULTILINE)
_STRING_MACRO = re.compile(
    r'^[ \t]*(?:#[ \t]*define|-D|--define-macro)[=\s]*\w+[= \t]+(["<][^">\n]+[">])', re.MULTILINE
)
_TOOLKIT_HEADERS = ("cuda_fp16.h", "cuda/std/version")


def digest(code: str, options: tuple[str, ...]) -> str:
    """Covers what the headers say, but not where they lie."""
    flags = re.sub(r'(?<=[="<])/[^">\n]*/', "", _PATH_OPTION.sub("", "\n".join(options))).split()
    texts = [_INCLUDE.sub(lambda found: f"#include {Path(found[1]).name}", text) for text in _texts(code, options)]
    return hashlib.sha256(repr((flags, texts)).encode()).hexdigest()[:12]


def headers_digest(code: str, options: tuple[str, ...], cupy_folder: Path) -> str | None:
    """Of the user's own headers, given the options with CuPy's additions. None if there is no such header."""
    forced, folders = _search(options)
    own = [
        folder
        for folder in folders
        if not folder.is_relative_to(cupy_folder)
        and not any(os.access(folder / name, os.F_OK) for name in _TOOLKIT_HEADERS)
    ]
    _, *headers = _with_headers("\n".join([forced, *options, code]), [], own, set(), _possible_includes)
    return hashlib.sha256(repr(headers).encode()).hexdigest() if headers else None


def _possible_includes(text: str) -> list[str]:
    """`#include MACRO` can name any file that a macro does."""
    return _INCLUDE.findall(text) + [quoted[1:-1] for quoted in _STRING_MACRO.findall(text)]


def _texts(code: str, options: tuple[str, ...]) -> list[str]:
    forced, folders = _search(options)
    return list(_with_headers(forced + code, [], folders, set(), _INCLUDE.findall))


def _search(options: tuple[str, ...]) -> tuple[str, list[Path]]:
    """The `#include` lines that the options stand for, and the folders in which headers are looked for."""
    paths = _PATH_OPTION.findall("\n".join(options))
    forced = "".join(f'#include "{path}"\n' for is_folder, path in paths if not is_folder)
    return forced, [Path(path) for is_folder, path in paths if is_folder]


def _with_headers(
    text: str, beside: list[Path], folders: list[Path], seen: set[Path], includes: Callable[[str], list[str]]
) -> Iterator[str]:
    """Follows every include, whatever condition it is under."""
    yield text
    for name in includes(text):
        places = [Path(name)] if Path(name).is_absolute() else [folder / name for folder in beside + folders]
        header = next((place.resolve() for place in places if os.access(place, os.R_OK) and place.is_file()), None)
        if header and header not in seen:
            seen.add(header)
            yield from _with_headers(header.read_text("utf-8", "replace"), [header.parent], folders, seen, includes)
