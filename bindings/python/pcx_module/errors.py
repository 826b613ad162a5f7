from typing import Literal, get_args

Kind = Literal[
    "invalid",
    "unauthenticated",
    "denied",
    "approval_required",
    "not_found",
    "conflict",
    "too_large",
    "rate_limited",
    "cancelled",
    "internal",
    "dns_failed",
    "connect_failed",
    "tls_failed",
    "upstream_failed",
    "outcome_unknown",
    "overloaded",
    "unavailable",
    "timeout",
]


class ModuleError(Exception):
    """Fails a call with a kind that the caller can act on. Any other exception fails it as `internal`."""

    def __init__(self, kind: Kind, message: str) -> None:
        super().__init__(message)
        self.kind: Kind = kind if kind in get_args(Kind) else "internal"
        self.message = str(message)
