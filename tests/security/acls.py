"""The table of ACLs in docs/security.md, and the means to grant its rights."""

import re
from pathlib import Path
from typing import NamedTuple

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from tests.support.deployment import wait_until

_PAGE = Path(__file__).parents[2] / "docs" / "security.md"
_ROW = re.compile(r"^\| (\w+) \| (\w+) \| (topic|group|transactional-id) \| (.+) \|$", re.MULTILINE)


class Right(NamedTuple):
    operation: str
    kind: str
    name: str

    def __str__(self):
        return f"{self.operation} {self.kind} {self.name}"


def rights_of(*roles):
    return [
        Right(operation, kind, name)
        for role, operation, kind, names in _ROW.findall(_PAGE.read_text())
        if role in roles
        for name in re.findall(r"`(.+?)`", names)
    ]


def grant(app, user, rights):
    """Return once the broker enforces them."""
    admin, principal = app.admin(), f"User:{user}"
    bindings = [
        AclBinding(
            ResourceType[right.kind.upper().replace("-", "_")],
            right.name.replace("APP", app.app_id).removesuffix("*"),
            ResourcePatternType["PREFIXED" if right.name.endswith("*") else "LITERAL"],
            principal,
            "*",
            AclOperation[re.sub(r"\B(?=[A-Z])", "_", right.operation).upper()],
            AclPermissionType.ALLOW,
        )
        for right in set(rights)
    ]
    for created in admin.create_acls(bindings).values():
        created.result(60)
    users = AclBindingFilter(
        ResourceType.ANY,
        None,
        ResourcePatternType.ANY,
        principal,
        None,
        AclOperation.ANY,
        AclPermissionType.ANY,
    )
    wait_until(lambda: set(bindings) <= set(admin.describe_acls(users).result(60)), "the ACLs")
