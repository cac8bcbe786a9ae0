"""A request that cannot be served."""

from http import HTTPStatus

from stream_agent.errors import UserError


class HttpRefusal(UserError):
    """It has a status of its own. Any other UserError is a bad request."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status
