"""The libraries behind sources are heavy, so each is an extra, imported when it is needed."""

import contextlib
from collections.abc import Iterator

from stream_agent.errors import UserError


@contextlib.contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """Wraps the import of a module that needs an extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(
            f'{purpose} needs the module {error.name}: run pip install ".[{extra}]" in your clone'
        ) from None
