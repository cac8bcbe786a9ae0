"""The log of a worker or a sidecar, as text or as one JSON object a line."""

import logging
import re
import traceback

import msgspec

from stream_agent.config.file import LogConfig
from stream_agent.protocol.messages import iso_time

_FRAMES = 3


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": iso_time(int(record.created * 1000)),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return msgspec.json.encode(line).decode()


def _without_quotations(record: logging.LogRecord) -> bool:
    """Leave only the kind and the place of an error that aiohttp or asyncio has caught.

    Its text can quote what a caller sent, such as a header with a token. So can the
    arguments and objects that asyncio lists after its first words.
    """
    error = record.exc_info[1] if record.exc_info else None
    if error is not None and record.name.partition(".")[0] in ("aiohttp", "asyncio"):
        frames = traceback.extract_tb(error.__traceback__)[-_FRAMES:]
        places = "".join(f", at {frame.filename}:{frame.lineno}" for frame in reversed(frames))
        headline = re.split(r"[\n(]", record.getMessage())[0]
        record.msg, record.args = f"{headline}: {type(error).__name__}{places}", None
        record.exc_info = record.exc_text = None
    return True


def configure_logging(config: LogConfig) -> None:
    """Log to stderr. The libraries speak only at the debug level: they log every retry."""
    handler = logging.StreamHandler()
    text = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(_JsonFormatter() if config.format == "json" else text)
    handler.addFilter(_without_quotations)
    logging.basicConfig(handlers=[handler], level=logging.ERROR, force=True)
    logging.captureWarnings(True)
    logging.getLogger("stream_agent").setLevel(config.level.upper())
    # Never below INFO: at DEBUG aiokafka prints whole requests.
    logging.getLogger("aiokafka").setLevel("INFO" if config.level == "debug" else "CRITICAL")
