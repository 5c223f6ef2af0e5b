"""The command `aoe serve`, which answers HTTP requests and may also run jobs."""

from __future__ import annotations

import signal
import socket
from argparse import ArgumentParser, Namespace
from contextlib import suppress

from aoe.api.commands.flags import (
    add_setting_flags,
    log_to_standard_error,
    require_linux,
    settings_from,
)
from aoe.api.settings import ServiceSettings
from aoe.cli import INTERRUPTED
from aoe.errors import ServiceError

_SECONDS_TO_END_REQUESTS = 3
_KEEP_ALIVE_SECONDS = 75
"""Longer than clients reuse an idle connection, or we could close it just as a request comes."""


def add_arguments(parser: ArgumentParser) -> None:
    add_setting_flags(parser, ServiceSettings)


def run(arguments: Namespace) -> int:
    require_linux("serve")
    settings = settings_from(arguments, ServiceSettings)
    listener = _listen(settings)
    _allow_many_connections()

    import uvicorn

    from aoe.api.web.app import create_app
    from aoe.api.web.service import Service

    log_to_standard_error()
    service = Service(settings)
    config = uvicorn.Config(
        create_app(service),
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SECONDS_TO_END_REQUESTS,
    )
    server = uvicorn.Server(config)
    service.is_stopping = lambda: server.should_exit
    # Uvicorn raises the signal again once it has stopped.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    host, port = listener.getsockname()[:2]
    try:
        print(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}", flush=True)
        server.run([listener])
    except KeyboardInterrupt:
        service.exit(INTERRUPTED)
    service.exit(0)


def _allow_many_connections() -> None:
    """Raise the limit on open files, which is often 1,024. Each event stream holds one."""
    import resource

    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _listen(settings: ServiceSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=1024)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise ServiceError(
            f"Cannot listen on {settings.host}, port {settings.port}: {cause}. "
            "Choose another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
