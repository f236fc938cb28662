"""Formats log records as text or JSON lines. The items of a record's `extra` become fields."""

import json
import logging
from datetime import UTC, datetime
from typing import override

_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def configure_logging(as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("treesmith.serve").setLevel(logging.INFO)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    @override
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        header = {"time": time, "level": record.levelname.lower(), "event": record.getMessage()}
        fields = {key: val for key, val in vars(record).items() if key not in _STANDARD_ATTRIBUTES}
        trace = {"traceback": self.formatException(record.exc_info)} if record.exc_info else {}
        if self._as_json:
            return json.dumps(header | fields | trace, default=str)
        pairs = [
            f"{name}={json.dumps(value, default=str, ensure_ascii=False)}"
            for name, value in fields.items()
        ]
        return "\n".join([" ".join([*header.values(), *pairs]), *trace.values()])
