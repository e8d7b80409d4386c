"""Structured logs on standard error, for the commands that keep running."""

import atexit
import io
import logging
import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal, TextIO, cast

import structlog

from fedwarden.config.settings import Section, load_settings


class LogSettings(Section):
    """The `[log]` section."""

    level: Literal["debug", "info", "warning", "error"] = "info"
    """At `debug`, every call is logged."""
    format: Literal["auto", "text", "json"] = "auto"
    """`auto` is text on a terminal, and otherwise one JSON object a line."""


class _BestEffortStream(io.TextIOBase):
    """Drops what it cannot write, so that a full disk or a closed pipe stops no service."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        atexit.register(self._discard_unwritten)

    def write(self, text: str) -> int:
        with suppress(OSError):
            self._stream.write(text)
            self._stream.flush()
        return len(text)

    def _discard_unwritten(self) -> None:
        """Python exits with 120 if an open standard stream holds text that it cannot flush."""
        try:
            self._stream.flush()
        except (OSError, ValueError):  # ValueError: it is closed already.
            with suppress(OSError):
                self._stream.close()


def configure_logging(config: Path | None) -> None:
    """Send structlog's events and the standard library's records through one renderer."""
    settings = load_settings(LogSettings, "log", config)
    terminal, stream = sys.stderr.isatty(), cast(TextIO, _BestEffortStream(sys.stderr))
    renderer: structlog.typing.Processor = structlog.processors.JSONRenderer()
    if settings.format == "text" or (settings.format == "auto" and terminal):
        # Quoted values keep a client's id from writing to the terminal, and plain tracebacks
        # show no local variables.
        renderer = structlog.dev.ConsoleRenderer(
            colors=terminal, repr_native_str=True, exception_formatter=structlog.dev.plain_traceback
        )
    steps: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*steps, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(settings.level.upper()),
        logger_factory=structlog.WriteLoggerFactory(stream),
    )
    handler = logging.StreamHandler(stream)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=steps))
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("fedwarden").setLevel(settings.level.upper())
