"""What an offline command found, in the forms that the terminal, JSON and a report need."""

from typing import Any

from msgspec import Struct


class Part(Struct, frozen=True):
    """A table, whose first row is the header, and the paragraphs under it. Either may be empty."""

    table: list[list[str]]
    notes: list[str]


class Findings(Struct, frozen=True, kw_only=True):
    """`table` and `notes` are the main part, between those of `preamble` and `sequel`."""

    title: str
    setup: list[str]
    preamble: list[Part] = []
    table: list[list[str]]
    notes: list[str]
    sequel: list[Part] = []
    configuration: str = ""
    """TOML that puts the advice into effect."""
    figures: dict[str, Any]
    """What `--json` prints."""

    @property
    def parts(self) -> list[Part]:
        return [*self.preamble, Part(self.table, self.notes), *self.sequel]
