"""The commonest expressions, run without the CEL library, whose every call costs microseconds.

They are a field's path, a literal, and comparisons of paths with literals, joined by `&&`.
A property test holds them to the library's results.
"""

import operator
import re
from typing import Any

from stream_agent.ingest.sources.event import VARIABLES, Event, Expression, Missing, Unfit, kind_of
from stream_agent.ingest.sources.values import LongDecimal

_RESERVED = (
    "true|false|null|in|as|break|const|continue|else|for|function|if|import|let|loop|package"
    "|namespace|return|var|void|while"
)
_TEXT = r"""(?:'[^'\\\r\n]*'|"[^"\\\r\n]*")"""
_STEP = rf"\.(?!(?:{_RESERVED})\b)([A-Za-z_]\w*+)(?!\s*\()|\[({_TEXT})\]"
_NUMBER = r"-?\d{1,15}(?:\.\d+)?"
_LITERAL = rf"(?:{_TEXT}|true|false|{_NUMBER})"
_LIST = rf"\[\s*{_LITERAL}(?:\s*,\s*{_LITERAL})*\s*\]"
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}

PATH = rf"(?:{'|'.join(VARIABLES)})\b(?:{_STEP})*"
_TEST = re.compile(
    rf"(?P<path>{PATH})\s*(?:(?P<sign>==|!=)\s*(?P<one>{_LITERAL})|(?<=\s)in\s*(?P<many>{_LIST})"
    rf"|(?P<order>[<>]=?)\s*(?P<bound>{_NUMBER}))",
    re.ASCII,
)


def compile_plain(text: str) -> Expression | None:
    """None if the expression is not one of these."""
    if re.fullmatch(_LITERAL, text, re.ASCII):
        constant = _literal(text)
        return lambda _: constant
    if re.fullmatch(PATH, text, re.ASCII):
        return _reader(text)
    parts = [_TEST.fullmatch(part.strip()) for part in text.split("&&")]
    tests = [(_ordering if part["order"] else _equality)(part) for part in parts if part]
    if len(tests) < len(parts):
        return None
    return tests[0] if len(tests) == 1 else _conjunction(tests)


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


def _equality(found: re.Match[str]) -> Expression:
    read, wanted = _reader(found["path"]), found["sign"] != "!="
    literals = [_literal(each) for each in re.findall(_LITERAL, found["one"] or found["many"])]
    # Python holds true and 1 to be equal, and CEL does not.
    flags = [each for each in literals if type(each) is bool]
    others = [each for each in literals if type(each) is not bool]

    def test(event: Event) -> bool:
        value = read(event)
        return (value in (flags if type(value) is bool else others)) is wanted

    return test


def _ordering(found: re.Match[str]) -> Expression:
    read, holds, bound = _reader(found["path"]), _ORDERS[found["order"]], float(found["bound"])

    def test(event: Event) -> Any:
        if type(value := read(event)) not in (int, float, LongDecimal):
            raise Unfit(f"{found['path']} must be a number, but is {kind_of(value)}")
        return holds(value, bound)

    return test


def _conjunction(tests: list[Expression]) -> Expression:
    def test(event: Event) -> bool:
        # In CEL, a false part outweighs an error in any other.
        failure = None
        for each in tests:
            try:
                if not each(event):
                    return False
            except Unfit as error:
                failure = failure or error
        if failure:
            raise failure
        return True

    return test


def _literal(text: str) -> str | bool | float:
    if text[0] in "'\"":
        return text[1:-1]
    if text in ("true", "false"):
        return text == "true"
    return float(text) if "." in text else int(text)
