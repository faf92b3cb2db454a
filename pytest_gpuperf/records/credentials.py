"""Keeps credentials out of what is stored and shown. `***` takes their place, so rotating one changes nothing."""

import hashlib
import re
from collections.abc import Mapping
from enum import Enum
from typing import Any, TypeVar

from msgspec import Struct, structs

from pytest_gpuperf.records.benchmark import Benchmark, Run, Workload, parameter_value
from pytest_gpuperf.records.footprint import Footprint
from pytest_gpuperf.records.ids import TestId

_T = TypeVar("_T")

HIDDEN = "***"
_LONGEST_TEXT = 80  # of a parameter, which has to fit in a table
_SHORTEST_TOKEN = 8  # a shorter one is a language model's

_WORDS = "token|secret|password|passwd|passphrase|credential|authorization"
_SECRET_NAME = re.compile(rf"(?i)({_WORDS}|credentials|(api|access|secret|private|account).?key)$")
_MODELS_TOKEN = re.compile(r"(?i)(\b|_)(per|pad|[be]os|unk|sep|cls|mask|next|first|last|start|end|stop).?token$")
# A password may hold a slash, as AWS's do. A number after the colon is a port.
_USER = re.compile(r"""(?<=\w:/)(/?)(?:[^\s/"?#]+|[^\s/:@"]*:(?!\d+\b)(?:(?!://)[^\s@"])+)@""")
# The whole query goes, since its dates change with its signature.
_SIGNED_QUERY = re.compile(rf"""(?i)(:/[^\s'"?]*\?)(?:[^\s'"?]*&)?[\w.-]*(?:{_WORDS}|signature|sig|key)=[^\s'"\])]*""")
_NAMED_VALUE = re.compile(r"""(?<![\w-])([\w-]+)(=b?['"]?|['"][:,] ?b?['"])(?=((?<=['"])[^'"]+|[^\s'",;&\])]+))""")
_BEARER = re.compile(r"(?<=\bBearer )[\w.~+/=-]+")
_CUT = re.compile(r"\.\.\.([0-9a-f]{8})")
_LAST_CUT = re.compile(rf"{_CUT.pattern}'?$")
_CUT_USER = re.compile(rf"(?<=://)[^\s/]+(?={_CUT.pattern})")


def without_credentials(text: str, parameters: Mapping[str, object] | None = None) -> str:
    """Hide the user and the signed query of each URL, each value that follows a secret's name, and secret `parameters`.

    Those are replaced first, since in a test's id nothing else tells where one ends and the next begins.
    """
    for name, value in (parameters or {}).items():
        if isinstance(value, bytes):
            value = value.decode("latin-1")
        if isinstance(value, Mapping):
            text = without_credentials(text, value)
        elif isinstance(value, str) and (shown := hidden(name, value)) != value:
            for form, instead in ((value, shown), (_as_in_id(value), _as_in_id(shown))):
                text = re.sub(rf"(?<![^\W_]){re.escape(form)}(?![^\W_])", instead.replace("\\", r"\\"), text)
    text = _USER.sub(rf"\1{HIDDEN}@", text)
    text = _SIGNED_QUERY.sub(rf"\1{HIDDEN}", text)
    for found in reversed(list(_NAMED_VALUE.finditer(text))):
        if _is_secret(found[1], found[3]):
            text = text[: found.start(3)] + HIDDEN + text[found.end(3) :]
    return _BEARER.sub(HIDDEN, text)


def hidden(name: object, value: Any) -> Any:
    """Return the value of a parameter or of a dictionary's key, with no credential in it if it is text."""
    if not isinstance(value, str):
        return value
    return HIDDEN if _is_secret(str(name), value) else without_credentials(value)


def shortened(text: str) -> str:
    """Return a parameter's text without credentials, and cut if it is long. The cut shows whether it held any."""
    text = without_credentials(text)
    if len(text) <= _LONGEST_TEXT:
        return text
    return f"{text[: _LONGEST_TEXT // 2]}{HIDDEN if HIDDEN in text else '...'}{_digest(text)}"


def was_cut_with_credential(old: str, new: str) -> bool:
    """Tell whether an earlier release cut this parameter with its credential in it, which leaves the rest unknown."""
    if HIDDEN not in new:
        return False
    return bool((_LAST_CUT if HIDDEN in old else _CUT).search(old))


def may_hold_credentials(text: str) -> bool:
    """Tell quickly whether a file is worth cleaning."""
    lower = text.lower()
    return any(word in lower for word in (":/", "key", "bearer", *_WORDS.split("|")))


def cleaned(record: _T, benchmarks: tuple[Benchmark, ...] = ()) -> _T:
    """Return a copy of a record with no credential in any text, nor in any mention of these benchmarks' tests."""
    cases = {}
    for benchmark in benchmarks:
        case = TestId.parse(benchmark.test).case
        given = {name: _uncut(text, case) for name, text in benchmark.workload.parameters.items()}
        if (clean := without_credentials(case, given)) != case:
            cases[case] = clean

    def copy(value: Any) -> Any:
        match value:
            case Enum() | Run() | Footprint():
                return value
            case str():
                for case, clean in cases.items():
                    value = value.replace(case, clean)
                return without_credentials(value)
            case Workload():
                parameters = {name: _clean_parameter(name, text) for name, text in value.parameters.items()}
                return structs.replace(value, parameters=parameters)
            case Struct():
                return structs.replace(value, **{name: copy(each) for name, each in structs.asdict(value).items()})
            case dict():
                return {copy(name): hidden(name, copy(each)) for name, each in value.items()}
            case list() | tuple():
                return type(value)(map(copy, value))
        return value

    result: _T = copy(record)
    return result


def _is_secret(name: str, value: str) -> bool:
    if not value or value.startswith(HIDDEN) or not _SECRET_NAME.search(name):
        return False
    if name.lower().endswith("token"):
        return len(value) >= _SHORTEST_TOKEN and not _MODELS_TOKEN.search(name)
    return value not in ("None", "True", "False")


def _clean_parameter(name: str, text: str) -> str:
    """Clean a parameter's stored text, which may have been cut in the middle of a credential."""
    if text.startswith(("'", '"')) and _is_secret(name, text[1:-1]):
        return repr(HIDDEN)
    text = _CUT_USER.sub("", text)
    cut = _LAST_CUT.search(text)
    return without_credentials(text[: cut.start()]) + cut[0] if cut else without_credentials(text)


def _uncut(text: str, case: str) -> object:
    """Return a stored parameter's value. One that was cut is found in its test's id, by its digest."""
    value = parameter_value(text)
    if isinstance(value, str) and (cut := _CUT.search(value)) and (start := case.find(value[: cut.start()])) >= 0:
        for end in re.finditer(r"[-\]]", case):
            if _digest(case[start : end.start()]) == cut[1]:
                return case[start : end.start()]
    return value


def _as_in_id(text: str) -> str:
    return text.encode("unicode_escape").decode()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
