"""Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=120_000)


@contextmanager
def chromium(require_tool):
    with sync_playwright() as playwright:
        own = playwright.chromium.executable_path
        path = require_tool("Chromium", shutil.which("chromium") or (Path(own).exists() and own))
        with playwright.chromium.launch(executable_path=path) as browser:
            yield browser


@contextmanager
def watched_page(browser, home):
    """Open a page that must raise no error, open no dialog, and fetch nothing beyond `home`."""
    # A test's proxy has signed its own certificate.
    viewport = {"width": 1360, "height": 860}
    with browser.new_context(viewport=viewport, ignore_https_errors=True) as context:
        page, faults = context.new_page(), []
        context.on("request", lambda r: r.url.startswith((home, "data:")) or faults.append(r.url))
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
        context.on("dialog", lambda d: (d.type == "confirm" or faults.append(d), d.accept()))
        yield page
    assert faults == []
