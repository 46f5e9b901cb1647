"""JSON logs on standard error, one object a line, from our code and from libraries."""

import logging
import sys
from typing import Annotated, Any, Literal

import orjson
import structlog
from pydantic import BeforeValidator

from authz.core.keys import redact_keys

LogLevel = Annotated[
    Literal["debug", "info", "warning", "error"], BeforeValidator(lambda text: str(text).lower())
]


def _render(event: Any, **_: Any) -> str:
    # No code logs a key on purpose. This catches one pasted where an id belongs.
    return redact_keys(orjson.dumps(event, default=str).decode())


def configure_logs(level: LogLevel = "info") -> None:
    shared: list[structlog.typing.Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="time"),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*shared, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.make_filtering_bound_logger(level),
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processor=structlog.processors.JSONRenderer(_render), foreign_pre_chain=shared
        )
    )
    logging.basicConfig(handlers=[handler], level=level.upper(), force=True)
    for chatty in ("httpx", "httpcore"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
