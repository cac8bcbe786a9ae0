"""What may name an experiment or an arm, and how a user's text goes into a message."""

import re
from hashlib import sha256

from stream_agent.protocol import limits

_JOINERS = re.compile("[\u200c\u200d\U000e0020-\U000e007f]")
"""Unseen, but Persian and Indic words need the first two, and emoji and their flags the rest."""
_EMOJI = re.compile("[\U0001f000-\U0001faff]")
"""Python takes those that are newer than itself for unprintable."""


def is_printable(text: str) -> bool:
    """Whether it shows as it is, on one line, and cannot reorder the text around it."""
    if text.isprintable():
        return True
    seen = _EMOJI.sub("?", _JOINERS.sub("", text))
    return bool(seen) and seen.isprintable()


def name_fault(name: str) -> str | None:
    """Why this cannot name an experiment, an arm or a parameter, if it cannot."""
    if not 0 < len(name) <= limits.NAME_LENGTH:
        return f"a name has 1 to {limits.NAME_LENGTH} characters, not {len(name)}"
    if not is_printable(name):
        return f"the name {name!r} has a character that cannot be printed"
    return None


def fitting_id(text: str) -> str:
    """An id made from a user's, which may have been as long as one can be."""
    return text if len(text) <= limits.ID_LENGTH else sha256(ascii(text).encode()).hexdigest()


def quoted(value: object) -> str:
    """A user's value for a message: escaped, and cut to a readable length."""
    text = repr(value)
    return text if len(text) <= 220 else f"{text[:200]}..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    return text if is_printable(text) else repr(text)
