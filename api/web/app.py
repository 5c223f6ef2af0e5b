"""The ASGI application, put together from the routes."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from anyio import to_thread
from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from aoe.api.web import access, bank, files, form, jobs, monitoring, pages, submitting
from aoe.api.web.problems import add_error_handlers, problems
from aoe.api.web.service import Service

_THREADS = 256
"""A submission holds a thread while it waits to be checked, and must not hold up polls."""


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is None:
            components = (schema := super().openapi())["components"]
            # The routes read this body themselves, to bound it.
            request = submitting.JobRequest.model_json_schema(
                ref_template="#/components/schemas/{model}"
            )
            components["schemas"] |= {**request.pop("$defs"), "JobRequest": request}
            if self.state.service.settings.token:
                components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
                schema["security"] = [{"token": []}]
        return super().openapi()


def create_app(service: Service) -> FastAPI:
    app = _App(
        title="aoe",
        summary="Tunes neural networks for a simulated Ascend-style NPU, and for real processors.",
        version=version("aoe"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        lifespan=_with_enough_threads,
        responses=problems(401, 403, 503),
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    for module in (files, submitting, jobs, bank, monitoring, access, pages, form):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(directory=pages.STATIC))
    add_error_handlers(app)
    app.add_middleware(access.Access, token=service.settings.token)
    app.add_middleware(monitoring.RequestTimer)
    return app


@asynccontextmanager
async def _with_enough_threads(app: FastAPI) -> AsyncIterator[None]:
    to_thread.current_default_thread_limiter().total_tokens = _THREADS
    yield
