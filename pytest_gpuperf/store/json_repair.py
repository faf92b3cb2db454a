"""Makes valid JSON of the text that PyTorch's profiler and Google Benchmark write without escaping or checking it.

Names and Python frames hold raw backslashes, quotes and control characters. Values are left out, or are bare words
such as `inf`, or have a decimal comma. A fault of any other kind stays, so that no event is lost unnoticed.
"""

import json
import re

_ESCAPE = r"""\\(?:["\\/bfnrt]|u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)"""
_STRING = rf'"(?:[^"\\\x00-\x1f]++|{_ESCAPE})*+"'
_VALUE_ENDS = r'(?=\s*+(?:,\s*+"[^"\n]*+"\s*+:|,?\s*+\}\s*+(?:[,}\]]|\Z)))'
# A name may hold a Python dictionary, so only another key of an event, or the event's own end, shows where it stops.
_NAME_ENDS = r'(?=\s*+(?:,\s*+"(?:ph|cat|pid|tid|ts|dur|args|id|s|totalGlobalMem)":|(?:\}\s*+){1,2}(?:,\s*+\{|\]|\Z)))'
_NOT_A_VALID_STRING = rf"(?!{_STRING}{_VALUE_ENDS})"
_AFTER_KEY = r'(?<=[\w%)\]])":\s*+'
_NOT_FINITE = r"[-+]?(?i:inf(?:inity)?|nan(?:\(\w+\))?)"
_IN_A_LIST = rf"(?:{_STRING}|[\s,.\[\]]|[-+]?\d++|[eE](?=[-+\d])|true|false|null)"
_MOST_KEYS = 8  # that a text may seem to hold. Without a limit, each fault could scan the rest of the file


def _unescaped(key: str, next_keys: str) -> str:
    """Make a pattern for the shortest text that holds none of `next_keys`, and `key` only a few times."""
    char = rf'(?:(?!{key}|"(?:{next_keys})":).)'
    return rf"(?:{char}*+{key}){{0,{_MOST_KEYS}}}?{char}*?"


_NAME = _unescaped('"name":', "ph|pid|ts|dur")
_TEXT = _unescaped('":', "ph|cat|name|pid|tid|ts|dur|args")
_FAULT = re.compile(
    rf"""
      (?<="name)":\s*+ {_NOT_A_VALID_STRING} "(?P<name>{_NAME})" {_NAME_ENDS}
    | {_AFTER_KEY} {_NOT_A_VALID_STRING} "(?P<text>{_TEXT})" {_VALUE_ENDS}
    | {_AFTER_KEY} (?P<list>\[(?:{_IN_A_LIST}*+{_NOT_FINITE})++)                  # a list with an inf or a nan
    | {_AFTER_KEY} (?P<unknown>
          (?!true|false|null) (?:-?[a-zA-Z][^,{{}}"\n]*+)?                       # nothing, or a bare word
        | -?\d++(?:,\d++)++                                                      # a decimal comma
        | (?!\[\s*+(?:{_STRING}\s*+,?\s*+)*+\]) \["(?:(?!":)[^\n])*?"\]          # a list of unescaped strings
      ) {_VALUE_ENDS}
    | ,(?=[ \t\r]*+\n\s*+[,}}\]]) | (?<=\}}),(?=\s*+\]) | (?<=\{{)[ \t\r]*+\n\s*+,  # a stray comma
    """,
    re.VERBOSE | re.DOTALL,
)


def repaired(data: bytes) -> tuple[bytes, list[int]]:
    """The text with its faults mended, and the line of each. A byte that is not UTF-8 becomes U+FFFD."""
    text = data.decode(errors="replace")
    lines: list[int] = []
    counted_to = 0

    def mended(fault: re.Match[str]) -> str:
        nonlocal counted_to
        lines.append((lines[-1] if lines else 1) + text.count("\n", counted_to, fault.start()))
        counted_to = fault.start()
        if fault.lastgroup == "list":
            return '":' + re.sub(rf"({_STRING})|{_NOT_FINITE}", lambda item: item[1] or "null", fault[0][2:])
        value = None if fault.lastgroup == "unknown" else fault["name"] or fault["text"]
        return (f'": {json.dumps(value)}' if fault.lastgroup else "") + "\n" * fault[0].count("\n")

    result = _FAULT.sub(mended, text).encode()
    if not lines and result != data:
        lines.append(1 + text.count("\n", 0, text.find("\ufffd")))
    return result, lines
