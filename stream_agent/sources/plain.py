"""The commonest expressions, run without the CEL library, whose every call costs microseconds.

They are a field's path, a literal, and a path compared with a literal or a list of literals.
A property test holds them to the library's results.
"""

import re
from typing import Any

from stream_agent.sources.event import VARIABLES, Event, Expression, Missing

_RESERVED = (
    "true|false|null|in|as|break|const|continue|else|for|function|if|import|let|loop|package"
    "|namespace|return|var|void|while"
)
_TEXT = r"""(?:'[^'\\\r\n]*'|"[^"\\\r\n]*")"""
_STEP = rf"\.(?!(?:{_RESERVED})\b)([A-Za-z_]\w*+)(?!\s*\()|\[({_TEXT})\]"
_LITERAL = rf"(?:{_TEXT}|true|false|-?\d{{1,15}}(?:\.\d+)?)"
_LIST = rf"\[\s*{_LITERAL}(?:\s*,\s*{_LITERAL})*\s*\]"

PATH = rf"(?:{'|'.join(VARIABLES)})\b(?:{_STEP})*"
_PLAIN = re.compile(
    rf"(?P<path>{PATH})(?:\s*(?P<sign>==|!=)\s*(?P<one>{_LITERAL})|\s+in\s*(?P<many>{_LIST}))?",
    re.ASCII,
)


def compile_plain(text: str) -> Expression | None:
    """None if the expression is not one of these."""
    if re.fullmatch(_LITERAL, text, re.ASCII):
        constant = _literal(text)
        return lambda _: constant
    if not (found := _PLAIN.fullmatch(text)):
        return None
    read = _reader(found["path"])
    if not (listed := found["one"] or found["many"]):
        return read
    literals = [_literal(each) for each in re.findall(_LITERAL, listed)]
    wanted = found["sign"] != "!="
    # Python holds true and 1 to be equal, and CEL does not.
    flags = [each for each in literals if type(each) is bool]
    others = [each for each in literals if type(each) is not bool]

    def compare(event: Event) -> bool:
        value = read(event)
        return (value in (flags if type(value) is bool else others)) is wanted

    return compare


def names_of(path: str) -> list[str]:
    """
    >>> names_of("value.data['psp-name']")
    ['value', 'data', 'psp-name']
    """
    steps = re.findall(_STEP, path, re.ASCII)
    return [re.split(r"[.\[]", path)[0], *(name or quoted[1:-1] for name, quoted in steps)]


def _reader(path: str) -> Expression:
    names, absence = names_of(path), f"the event has no {path}"

    def read(value: Any) -> Any:
        try:
            for name in names:
                value = value[name]
        except (KeyError, TypeError):
            raise Missing(absence) from None
        return value

    return read


def _literal(text: str) -> str | bool | float:
    if text[0] in "'\"":
        return text[1:-1]
    if text in ("true", "false"):
        return text == "true"
    return float(text) if "." in text else int(text)
