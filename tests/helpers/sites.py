"""The ways in which a service is deployed, for the browser's tests to run on each."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import pytest
from browsers import watched_page
from dashboards import Dashboard
from nginx import nginx_program, tls_proxy
from search_gate import SearchGate
from services import Fleet, Service

TOKEN = "sesame"
DEPLOYMENTS = [
    "sqlite",
    pytest.param("postgres", marks=pytest.mark.acceptance),
    pytest.param("nginx", marks=pytest.mark.acceptance),
]


@dataclass(frozen=True)
class Site:
    service: Service
    """For a test's own requests, which pass no proxy."""
    url: str
    """Where users reach it."""
    token: str | None = None
    gate: SearchGate | None = None
    variables: dict[str, str] = field(default_factory=dict)
    """What a user's shell needs to reach it."""

    @contextmanager
    def dashboard(self, browser):
        """Open the dashboard, and sign in if it asks."""
        with watched_page(browser, self.url) as page:
            page.goto(self.url)
            if self.token:
                page.get_by_label("token").fill(self.token)
                page.keyboard.press("Enter")
            page.locator("#submit").wait_for(timeout=120_000)
            yield Dashboard(page, self.service, self.url)


@contextmanager
def deployed(request, deployment, *, token=None, is_gated=False):
    """Start a site: on SQLite, on PostgreSQL with a separate worker, or with a token behind TLS."""
    folder, need = (
        request.getfixturevalue("tmp_path_factory").mktemp("site"),
        request.getfixturevalue,
    )
    database = need("postgres").new_database() if deployment == "postgres" else None
    token = token or (TOKEN if deployment == "nginx" else None)
    with ExitStack() as stack:
        fleet = stack.enter_context(Fleet(folder, database))
        gate = fleet.gate_searches() if is_gated else None
        service = fleet.serve(jobs=0 if database else 1, **{"token": token} if token else {})
        url, variables = service.url, {"AOE_TOKEN": token} if token else {}
        if database:
            fleet.work()
        if deployment == "nginx":
            program = need("require_tool")("nginx", nginx_program())
            url = stack.enter_context(tls_proxy(program, folder / "nginx", service.url))
            trusted = str(folder / "nginx" / "cert.pem")
            variables |= {"SSL_CERT_FILE": trusted, "CURL_CA_BUNDLE": trusted}
        yield Site(service, url, token, gate, variables)
