"""Which servers' certificates are trusted."""

import ssl


def trusting(ca_file: str | None) -> ssl.SSLContext:
    """A client's context that trusts these authorities, or else the system's. Raises OSError."""
    context = ssl.create_default_context(cafile=ca_file)
    # From Python 3.13 on this is set, and refuses certificates that Strimzi and others issue.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
