"""Rewrites the text of a CEL expression, where the library has no setting for what is needed.

Arithmetic becomes calls of our own functions, because CEL's depends on whether a JSON writer spelt
a number 12 or 12.0. And each turn of a loop first calls `spent`, and says if it builds a list.
"""

import re
from collections.abc import Iterator

_BUILDING = {"map", "filter"}
LOOPING = {"all", "exists", "exists_one", *_BUILDING}
STRING = (
    r"""[rR][bB]?(?:'''.*?'''|\"\"\".*?\"\"\"|'[^']*'|"[^"]*")"""
    r"""|'''(?:\\.|[^\\])*?'''|\"\"\"(?:\\.|[^\\])*?\"\"\"|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
)
_TOKEN = re.compile(
    rf"//[^\n]*|([bB]?(?:{STRING})|0[xX]\w+|\d*\.?\d+(?:[eE][+-]?\d+)?[uU]?|\w+"
    r"|\.\?|\[\?|[=!<>]=|&&|\|\||\S)",
    re.ASCII | re.DOTALL,
)
_OPENERS, _CLOSERS = ("(", "[", "[?", "{"), (")", "]", "}")
_EQUALITIES = ("==", "!=", "in")
_SEPARATORS = (*_EQUALITIES, ",", "?", ":", "<", "<=", ">", ">=", "&&", "||")
_NAMES = {"+": "_add", "-": "_subtract", "*": "_multiply", "/": "_divide", "%": "_remainder"}


def tokens_of(text: str) -> list[str]:
    return [token for token in _TOKEN.findall(text) if token]


def is_text(token: str) -> bool:
    return token[-1:] in ("'", '"')


def rewritten(tokens: list[str]) -> str:
    """
    >>> rewritten(tokens_of("1 - value.a / -2"))
    '_subtract(1, _divide(value.a, -2))'
    """
    return _group(iter(tokens), "")


def _group(tokens: Iterator[str], function: str) -> str:
    """Up to and with the bracket that closes it. `function` is the token before its opening one."""
    done, terms, last, closer = "", [""], "", ""
    for token in tokens:
        if token in _CLOSERS:
            closer = token
            break
        if token in _OPENERS:
            terms[-1] += token + _group(tokens, last)
        elif token in _NAMES and terms[-1].strip("!-"):
            terms += [token, ""]
        elif token in _SEPARATORS:
            done += f"{_calls(terms, token)} {token} "
            if token == "," and function in LOOPING:
                # An error, so that a loop which goes on adds nothing more to its list.
                done += f"spent({'true' if function in _BUILDING else 'false'}) ? dyn(1 / 0) : "
                function = ""
            terms = [""]
        else:
            terms[-1] += token
        last = token
    return done + _calls(terms, closer) + closer


def _calls(terms: list[str], following: str) -> str:
    """`terms` are operands, with an operator between each two."""
    if any(is_text(term) or term.startswith("[") for term in terms) and set(terms[1::2]) == {"+"}:
        return " ".join(terms)
    # As in `status / 100 == 2`, which only asks for the whole part.
    is_class = terms[-2:-1] == ["/"] and terms[-1].isdigit() and following in _EQUALITIES
    for signs in "*/%", "+-":
        folded = terms[:1]
        for sign, operand in zip(terms[1::2], terms[2::2], strict=True):
            if sign in signs:
                folded[-1] = f"{_NAMES[sign]}({folded[-1]}, {operand})"
            else:
                folded += [sign, operand]
        if is_class:
            folded[-1], is_class = f"dyn(int({folded[-1]}))", False
        terms = folded
    return terms[0]
