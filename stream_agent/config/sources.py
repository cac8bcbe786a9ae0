"""The `[sources.NAME]` and `[schema_registry]` tables."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from stream_agent.config.kafka import TopicName

Cel = Annotated[str, Meta(min_length=1, max_length=2000)]


class RegistryConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """`[schema_registry]`: where the schemas of Avro and Protobuf sources are."""

    url: str
    username: str | None = None
    password: str | None = None
    oauth_provider: Annotated[str, Meta(pattern=r"^\w+(\.\w+)*:\w+(\.\w+)*\Z")] | None = None
    ssl_ca_file: str | None = None
    ssl_cert_file: str | None = None
    ssl_key_file: str | None = None

    def __post_init__(self) -> None:
        if not all(re.fullmatch(r"\s*https?://[^@\s]+\s*", each) for each in self.url.split(",")):
            raise ValueError("`url` must start with http:// or https://, and hold no password")
        if (self.username is None) != (self.password is None):
            raise ValueError("`username` and `password` go together")
        if self.username is not None and self.oauth_provider:
            raise ValueError("give either `username` or `oauth_provider`")

    @property
    def urls(self) -> list[str]:
        return [each.strip().rstrip("/") for each in self.url.split(",")]

    def __repr__(self) -> str:
        return f"RegistryConfig(url={self.url!r})"


class SourceConfig(Struct, forbid_unknown_fields=True):
    """`[sources.NAME]`: how the events of one of the user's topics become rewards."""

    topic: TopicName
    format: Literal["json", "avro", "protobuf", "text"] = "json"
    start: Any = "end"
    """A word or a datetime, which msgspec cannot have in one union."""
    rejected_payloads: bool = False
    experiment: str | None = None
    experiment_from: Cel | None = None
    where: Cel | None = None
    arm: Cel | dict[str, Cel] | None = None
    reward: Cel | bool | float | None = None
    count: Cel | int | None = None
    sum: Cel | float | None = None
    sum_of_squares: Cel | None = None
    id: Cel | None = None
    request_id: Cel | None = None
    step: Cel | None = None
    time: Cel | None = None
    probability: Cel | float | None = None
    eligible: Cel | None = None
    context: Cel | dict[str, Cel] | None = None
    discard: Cel | bool | None = None
    metrics: Cel | dict[str, Cel | float] | None = None
    key: Cel | None = None
    expose: Cel | bool | None = None

    def __post_init__(self) -> None:
        if (self.experiment is None) == (self.experiment_from is None):
            raise ValueError("give either `experiment` or `experiment_from`")
        is_tally = self.count is not None and not (self.metrics and self.sum is None)
        if is_tally != (self.sum is not None) or (self.sum_of_squares and not is_tally):
            raise ValueError("a tally needs both `count` and `sum`")
        has_result = is_tally or self.reward is not None or self.metrics or self.discard is True
        if self.expose and self.key is None:
            raise ValueError("`expose` needs `key`, which says whose trial it opens")
        if not (has_result or self.expose) or (self.count is not None and self.reward is not None):
            raise ValueError("give either `reward`, or `count` and `sum`, or `metrics` or `expose`")
        if self.start not in ("end", "beginning"):
            try:
                time = datetime.fromisoformat(str(self.start))
            except ValueError:
                raise ValueError(
                    '`start` must be "end", "beginning" or a time such as 2026-01-05T10:00:00Z'
                ) from None
            self.start = time.replace(tzinfo=time.tzinfo or UTC)
