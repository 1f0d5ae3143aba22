"""The server's log: one JSON object per line, on standard error."""

import json
import logging
import os
import queue
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from logging.handlers import QueueHandler

_MAX_QUEUED_LINES = 10_000
_FLUSH_TIMEOUT_SECONDS = 2


class _JsonLinesHandler(QueueHandler):
    """Queues records for a writer thread, and drops them if the queue is full, so that logging never blocks."""

    def prepare(self, record: logging.LogRecord) -> str:
        """Format `record`, with any extra `fields` and traceback, as a line of JSON."""
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {"time": time, "level": record.levelname.lower(), "message": record.getMessage().strip()}
        entry |= getattr(record, "fields", {})
        if record.exc_info:
            entry["traceback"] = logging.Formatter().formatException(record.exc_info)
        return json.dumps(entry) + "\n"

    def handleError(self, record: logging.LogRecord) -> None:
        """Drop `record`. The default reports the error on standard error, which is the pipe that is full."""


@contextmanager
def enable_json_logging() -> Iterator[None]:
    """Write this process's log records to standard error as JSON, and flush them when the context exits."""
    lines: queue.Queue[str | None] = queue.Queue(_MAX_QUEUED_LINES)

    def write_lines() -> None:
        # On a full pipe, `QueueListener.stop` would block forever, and so would the flush of a buffered stream at exit.
        for line in iter(lines.get, None):
            with suppress(OSError):
                os.write(sys.stderr.fileno(), line.encode())

    (writer := threading.Thread(target=write_lines, name="log", daemon=True)).start()
    logging.basicConfig(handlers=[_JsonLinesHandler(lines)], level=logging.WARNING, force=True)
    logging.getLogger("abduce").setLevel(logging.INFO)
    try:
        yield
    finally:
        with suppress(queue.Full):
            lines.put_nowait(None)
        writer.join(_FLUSH_TIMEOUT_SECONDS)
