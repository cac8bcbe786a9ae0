"""What may name an experiment or an arm, and how a user's text goes into a message."""

from stream_agent.protocol import limits


def name_fault(name: str) -> str | None:
    """Why this cannot name an experiment, an arm or a parameter, if it cannot."""
    if not 0 < len(name) <= limits.NAME_LENGTH:
        return f"a name has 1 to {limits.NAME_LENGTH} characters, not {len(name)}"
    if not name.isprintable():
        return f"the name {name!r} has a character that cannot be printed"
    return None


def quoted(value: object) -> str:
    """A user's value for a message: escaped, and cut to a readable length."""
    text = repr(value)
    return text if len(text) <= 220 else f"{text[:200]}..."
