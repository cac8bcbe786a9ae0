"""The worker's log, as text or as one JSON object a line."""

import logging

import msgspec

from stream_agent.config.file import LogConfig
from stream_agent.protocol.messages import iso_time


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


def configure_logging(config: LogConfig) -> None:
    """Log to stderr. The libraries speak only at the debug level: they log every retry."""
    handler = logging.StreamHandler()
    text = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(_JsonFormatter() if config.format == "json" else text)
    logging.basicConfig(handlers=[handler], level=logging.ERROR, force=True)
    logging.captureWarnings(True)
    logging.getLogger("stream_agent").setLevel(config.level.upper())
    # Never below INFO: at DEBUG aiokafka prints whole requests.
    logging.getLogger("aiokafka").setLevel("INFO" if config.level == "debug" else "CRITICAL")
