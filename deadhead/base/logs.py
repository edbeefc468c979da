"""Sets up logging to standard error: readable text at a terminal, and JSON lines anywhere else.

Modules import `log` from here. Each program calls `configure_logging` once, when it starts.
"""

import logging
import os
import sys
from typing import Any

import orjson

from deadhead.base.memory import without_importing
from deadhead.base.text import printable, printable_json

# structlog would load Rich for coloured tracebacks, which Deadhead does not print.
with without_importing("rich"):
    import structlog
    from structlog.typing import EventDict, Processor

log = structlog.get_logger()
if not structlog.is_configured():
    # By default structlog writes to standard output, where a command prints its results.
    structlog.configure(logger_factory=structlog.WriteLoggerFactory(sys.stderr))


def configure_logging() -> None:
    """Give Deadhead's logs and those of its libraries one format, at the level that DEADHEAD_LOG_LEVEL names."""
    level_name = os.environ.get("DEADHEAD_LOG_LEVEL", "").upper()
    level = logging.getLevelNamesMapping().get(level_name, logging.INFO)
    add_context: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="time"),
        structlog.processors.format_exc_info,
    ]
    render: list[Processor]
    if sys.stderr.isatty():
        render = [_escape_control_characters, structlog.dev.ConsoleRenderer(timestamp_key="time")]
    else:
        render = [_render_json]
    structlog.configure(
        processors=add_context + render,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )

    # Libraries log through the standard library, and only from WARNING up: below that they print URLs, which can
    # hold secrets.
    formatter = structlog.stdlib.ProcessorFormatter(
        foreign_pre_chain=add_context, processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *render]
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)


def _escape_control_characters(_logger: Any, _level: str, entry: EventDict) -> EventDict:
    """Keep text from a cluster from controlling the terminal. A traceback is left alone, as it needs its newlines."""
    return {key: value if key == "exception" else printable(value) for key, value in entry.items()}


def _render_json(_logger: Any, _level: str, entry: EventDict) -> str:
    line = orjson.dumps(entry, default=str).decode()
    # `kubectl logs` puts these lines on a terminal too. Nearly all are ASCII, which is quick to tell.
    return line if line.isascii() else printable_json(line)
