"""Logs go to standard error: readable at a terminal, JSON lines elsewhere."""

import logging
import os
import sys
from typing import Any

import orjson
import structlog
from structlog.typing import EventDict, Processor

from deadhead.base.text import printable

log = structlog.get_logger()
if not structlog.is_configured():  # Its default is standard output, where a command prints its results.
    structlog.configure(logger_factory=structlog.WriteLoggerFactory(sys.stderr))


def configure_logging() -> None:
    level = logging.getLevelNamesMapping().get(os.environ.get("DEADHEAD_LOG_LEVEL", "").upper(), logging.INFO)
    context: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="time"),
        structlog.processors.format_exc_info,
    ]
    render: list[Processor] = (
        [_inert, structlog.dev.ConsoleRenderer(timestamp_key="time")] if sys.stderr.isatty() else [_json_line]
    )
    structlog.configure(
        processors=context + render,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    libraries = logging.StreamHandler(sys.stderr)
    libraries.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=context, processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *render]
        )
    )
    # Libraries speak only from WARNING up: below that they print URLs, which can hold secrets.
    logging.basicConfig(handlers=[libraries], level=max(level, logging.WARNING), force=True)


def _inert(_logger: Any, _level: str, line: EventDict) -> EventDict:
    return {key: value if key == "exception" else printable(value) for key, value in line.items()}


def _json_line(_logger: Any, _level: str, line: EventDict) -> str:
    return orjson.dumps(line, default=str).decode()
