"""Access control: the token, and the defences against other sites' pages."""

from __future__ import annotations

import hmac
import re
from urllib.parse import urlsplit

from fastapi import APIRouter, Request, Response
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from aoe.api.settings import is_loopback
from aoe.api.web.pages import sign_in_page
from aoe.api.web.problems import problem
from aoe.api.web.service import ServiceDependency

router = APIRouter()

_COOKIE = "aoe_access"
_PAGES = re.compile(r"/|/docs|/v1/jobs/\w+/report")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Access:
    """Middleware that refuses unauthorized requests, and adds security headers to every answer."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        path = request.scope["path"]
        if path == "/healthz":
            return None
        if self._token is None:
            # Another site can point a name of its own at this machine.
            if not is_loopback(_host_name(request)):
                return problem(403, "Reach it as localhost or 127.0.0.1, or give it a token.")
        else:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            if scheme.lower() == "bearer" and _is_same(given.strip(), self._token):
                return None
            if not _is_same(request.cookies.get(_COOKIE, ""), _cookie_for(self._token)):
                return _challenge(path, request.headers.get("accept", ""))
        if request.method not in ("GET", "HEAD") and _is_cross_site(request):
            return problem(403, "Another site's page may not change anything. Use the dashboard.")
        return None


@router.post("/sign-in", include_in_schema=False)
def sign_in(request: Request, service: ServiceDependency) -> Response:
    """Set a cookie in place of the token, which a browser does not send when it follows a link."""
    response = Response(status_code=204)
    if token := service.settings.token:
        is_secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
        # With no path it is for this route's folder, and so for none of a proxy's other sites.
        response.set_cookie(
            _COOKIE,
            _cookie_for(token),
            path=None,
            httponly=True,
            samesite="strict",
            secure=is_secure,
        )
    return response


@router.post("/sign-out", include_in_schema=False)
def sign_out() -> Response:
    response = Response(status_code=204)
    response.set_cookie(_COOKIE, "", max_age=0, path=None, httponly=True, samesite="strict")
    return response


def _challenge(path: str, accepted: str) -> Response:
    wants_html = _PAGES.fullmatch(path) and "text/html" in accepted
    fix = "Send the header `Authorization: Bearer TOKEN`; aoe's own commands read AOE_TOKEN."
    response = (
        sign_in_page(path) if wants_html else problem(401, f"The token is missing or wrong. {fix}")
    )
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _cookie_for(token: str) -> str:
    return hmac.new(token.encode(), b"dashboard", "sha256").hexdigest()


def _is_same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())


def _host_name(request: Request) -> str:
    try:
        return urlsplit(f"//{request.headers.get('host', 'localhost')}").hostname or ""
    except ValueError:
        return ""


def _is_cross_site(request: Request) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")
