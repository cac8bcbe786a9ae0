"""The `[serve]` table."""

import re
from typing import Annotated

from msgspec import Meta, Struct


class ServeConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """`[serve]`: the sidecar that gives decisions and takes rewards over HTTP."""

    bind: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 6067
    agent_check_port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    bearer_token: Annotated[str, Meta(min_length=1)] | None = None
    signing_key: Annotated[str, Meta(min_length=16)] | None = None
    former_signing_key: Annotated[str, Meta(min_length=16)] | None = None
    request_timeout_seconds: Annotated[float, Meta(gt=0, le=60)] = 1.0
    max_buffered: Annotated[int, Meta(ge=1, le=10_000_000)] = 100_000

    def __post_init__(self) -> None:
        # A secret that is made from a file often ends in a line break, which no header can carry.
        if self.bearer_token and not re.fullmatch(r"[!-~]+", self.bearer_token):
            raise ValueError("`bearer_token` must be ASCII, with no space or line break")

    def __repr__(self) -> str:
        return f"ServeConfig(bind={self.bind!r}, port={self.port})"
