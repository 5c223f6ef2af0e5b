import pytest
from browsers import chromium
from sites import DEPLOYMENTS, Site, deployed


@pytest.fixture(scope="module")
def browser(require_tool):
    with chromium(require_tool) as launched:
        yield launched


@pytest.fixture(scope="module", params=DEPLOYMENTS)
def site(request):
    """Each deployment in turn. It is shared, so a test must not mind its bank and its jobs."""
    if request.param == "sqlite":
        service = request.getfixturevalue("service")
        yield Site(service, service.url)
    else:
        with deployed(request, request.param) as started:
            yield started


@pytest.fixture(params=DEPLOYMENTS)
def gated_site(request, compile_cache):
    """Each deployment in turn, new and with a token. Its searches wait at its gate."""
    with deployed(request, request.param, token="sesame", is_gated=True) as started:
        yield started


@pytest.fixture
def dashboard(browser, site):
    with site.dashboard(browser) as opened:
        yield opened
