"""Says which requests a segment holds. The values are users' text, so odd ones are quoted."""

from collections.abc import Mapping, Sequence

from stream_agent.protocol.names import is_printable

_MOST_VALUES = 6
_LONGEST = 40


def where_in_words(where: Mapping[str, Sequence[str]]) -> str:
    """A segment's conditions as a clause.

    >>> where_in_words({"country": ["DE", "FR", ""], "amount": ["below 50"]})
    "country is DE, FR or '', and amount is below 50"
    """
    clauses = []
    for feature, values in where.items():
        *others, last = [_plain(value) for value in values[:_MOST_VALUES]] + (
            ["others"] if values[_MOST_VALUES:] else []
        )
        clauses.append(f"{feature} is {', '.join(others)}{' or ' * bool(others)}{last}")
    return (", and " if any(len(values) > 1 for values in where.values()) else " and ").join(
        clauses
    )


def _plain(value: str) -> str:
    short = value if len(value) <= _LONGEST else f"{value[: _LONGEST - 1]}…"
    return short if short and is_printable(short) and short == short.strip() else repr(short)
