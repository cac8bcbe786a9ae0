"""Errors that a user can mend."""


class UserError(Exception):
    """The command line prints the message as one line, with no traceback, and exits non-zero."""


class ConfigError(UserError):
    """The configuration is invalid, or does not fit what was learned under an earlier one."""


class StateError(UserError):
    """Stored state is damaged, incomplete or from a newer release. It is left as it is."""
