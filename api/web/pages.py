"""The dashboard and the API's reference, which are static files, and the sign-in page."""

from __future__ import annotations

import base64
import hashlib
from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader

STATIC = Path(__file__).with_name("static")

_TEMPLATES = Environment(loader=FileSystemLoader(STATIC.with_name("templates")), autoescape=True)

router = APIRouter(include_in_schema=False)


@router.get("/")
def dashboard() -> Response:
    return HTMLResponse(_text("dashboard.html"))


@router.get("/docs")
def reference() -> Response:
    return HTMLResponse(_text("docs.html"))


def sign_in_page(path: str) -> Response:
    """Render the sign-in page with its style and script inline, as every file needs the token."""
    style, script = _text("style.css"), _text("sign-in.js")
    root = "../" * (path.count("/") - 1)  # Relative, since a proxy may add a prefix.
    page = _TEMPLATES.get_template("sign-in.html").render(style=style, script=script, root=root)
    policy = (
        f"default-src 'none'; style-src {_hash_of(style)}; script-src {_hash_of(script)}; "
        "connect-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'"
    )
    return HTMLResponse(page, 401, {"Content-Security-Policy": policy})


def _text(name: str) -> str:
    return (STATIC / name).read_text(encoding="utf-8")


def _hash_of(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
