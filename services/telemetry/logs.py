"""One JSON object a line, on standard error. Users' text stays escaped inside it."""

import json
import logging
from collections.abc import MutableMapping
from datetime import UTC, datetime
from typing import Any


class _WithFields(logging.LoggerAdapter[logging.Logger]):
    """Takes a line's fields as keywords: `log.error("cannot sweep", loop=name)`."""

    def process(self, msg: str, kwargs: MutableMapping[str, Any]) -> tuple[str, dict[str, Any]]:
        return msg, {"exc_info": kwargs.pop("exc_info", None), "extra": {"fields": kwargs}}


log = _WithFields(logging.getLogger("loopsteer"))


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def log_as_json(level: int) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    log.setLevel(level)
