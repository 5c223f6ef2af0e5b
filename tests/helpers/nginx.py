"""A real nginx on loopback, with TLS and the configuration that the manual gives."""

import os
import re
import shutil
import socket
import subprocess
from contextlib import contextmanager

from paths import ROOT
from postgres_server import free_port
from processes import wait_for

PREFIX = "/aoe"
_TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


def nginx_program():
    return shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")


@contextmanager
def tls_proxy(program, folder, upstream):
    """Provide the URL under which `upstream` is served. The certificate is `folder/cert.pem`."""
    folder.mkdir()
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    request += " -keyout key.pem -out cert.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
    manual, port = (ROOT / "docs" / "service.md").read_text(), free_port()
    [location] = re.findall(r"```nginx\n(.*?)```", manual, re.DOTALL)
    user = "user root;" if os.geteuid() == 0 else ""  # Its default group may not exist.
    (folder / "nginx.conf").write_text(f"""
        {user} daemon off; master_process off; pid {folder}/pid; events {{}}
        http {{
            access_log off;
            {" ".join(f"{name}_temp_path {folder}/{name};" for name in _TEMPORARY)}
            server {{
                listen 127.0.0.1:{port} ssl;
                ssl_certificate {folder}/cert.pem; ssl_certificate_key {folder}/key.pem;
                {location.replace("http://127.0.0.1:8000", upstream)}
            }}
        }}
    """)
    log = folder / "errors"
    with subprocess.Popen([program, "-e", log, "-c", folder / "nginx.conf"]) as nginx:

        def listens():
            assert nginx.poll() is None, log.read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_for(listens)
            yield f"https://127.0.0.1:{port}{PREFIX}"
        finally:
            nginx.kill()
