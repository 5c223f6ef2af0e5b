"""HTTP requests to a service, whose refusals become our own errors."""

from __future__ import annotations

import re
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from aoe.errors import InputError, ServiceError, option_error

_BAD_INPUT = (400, 404, 413, 415, 422)
_UNAVAILABLE = (502, 503, 504)


class UnavailableError(ServiceError):
    """The service cannot answer just now, and asking again later may work."""


class Connection:
    def __init__(self, url: str, token: str | None) -> None:
        try:
            parsed = httpx.URL(url if "://" in url else f"http://{url}")
            is_valid = parsed.scheme in ("http", "https") and bool(parsed.host)
        except (httpx.InvalidURL, ValueError):
            is_valid = False
        if not is_valid:
            raise InputError(
                f"{url!r} is not a service's URL. Write it like http://127.0.0.1:8000."
            )
        if token and not re.fullmatch(r"[!-~]+", token):
            raise InputError("The token must be ASCII with no spaces. Copy it again.")
        self.url = str(parsed.copy_with(userinfo=b"")).rstrip("/")
        try:
            self._http = httpx.Client(
                base_url=parsed,
                headers={"Authorization": f"Bearer {token}"} if token else {},
                timeout=httpx.Timeout(1000, connect=10),
                # A proxy from the environment would reach its own loopback, and not ours.
                trust_env=parsed.host not in ("localhost", "127.0.0.1", "::1"),
                verify=parsed.scheme == "https" and _certificates(),  # Loading them is slow.
            )
        except ImportError:
            raise ServiceError(
                "The environment names a SOCKS proxy, which needs `pip install 'httpx[socks]'`. "
                "Install that, or unset the variable that names it, such as ALL_PROXY."
            ) from None
        except (httpx.InvalidURL, ValueError):
            raise InputError(
                "ALL_PROXY, HTTP_PROXY, HTTPS_PROXY or NO_PROXY cannot be read. Write a proxy like "
                "http://HOST:PORT or socks5://HOST:PORT, or unset the variable."
            ) from None

    def json(self, method: str, path: str, **arguments: Any) -> Any:
        """Send a request, and return the JSON of its answer."""
        with self.stream(method, path, **arguments) as response:
            response.read()
        try:
            return None if response.status_code == 204 else response.json()
        except ValueError:
            raise self.not_a_service_error() from None

    @contextmanager
    def stream(self, method: str, path: str, **arguments: Any) -> Iterator[httpx.Response]:
        """Send a request, and provide its successful response before the body is read."""
        try:
            with self._http.stream(method, path, **arguments) as response:
                if not response.is_success:
                    response.read()
                    raise self._refusal(response)
                yield response
        except httpx.RequestError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise ServiceError(
                    f"The certificate of {self.url} is not trusted: {error}. If your own "
                    "authority signed it, set SSL_CERT_FILE to that authority's certificate."
                ) from None
            raise UnavailableError(
                f"Cannot reach the service at {self.url}: {str(error) or type(error).__name__}. "
                "Start it with `aoe serve`, or give its URL with --service or AOE_SERVICE."
            ) from None

    def not_a_service_error(self) -> ServiceError:
        return ServiceError(f"{self.url} does not answer as an aoe service does. Check the URL.")

    def close(self) -> None:
        self._http.close()

    def _refusal(self, response: httpx.Response) -> InputError | ServiceError:
        status = response.status_code
        try:
            detail, field = str(response.json()["detail"]), response.json()["field"]
        except (ValueError, LookupError, TypeError):
            detail, field = f"{self.url} answered {status}. Check the URL, and its log.", None
            status = status if status in _UNAVAILABLE else 500
        if status in _BAD_INPUT:
            return option_error(field, detail, response.json().get("code"))
        return (UnavailableError if status in _UNAVAILABLE else ServiceError)(detail)


def _certificates() -> ssl.SSLContext:
    """Load the trusted certificates, which SSL_CERT_FILE or SSL_CERT_DIR may name."""
    try:
        return httpx.create_ssl_context(trust_env=True)
    except OSError as error:
        raise InputError(
            f"Cannot load the trusted certificates: {error.strerror}. Check SSL_CERT_FILE."
        ) from None


class RetryWindow:
    """A period of retries, which outlasts a restart of the service or its database."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.restart()

    def restart(self) -> None:
        self._deadline = time.monotonic() + self._seconds

    @contextmanager
    def suppressing_outage(self) -> Iterator[None]:
        """Swallow an `UnavailableError` and pause, or raise it once the window has closed."""
        try:
            yield
        except UnavailableError:
            if time.monotonic() > self._deadline:
                raise
            time.sleep(0.5)
