"""Certificates that are made from the token alone."""

import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from service.ads import require

from shardjoin.cluster.launch.adoption import certify
from shardjoin.cluster.protocol import tls
from shardjoin.plan.core.errors import UserError

TOKEN, OTHER = "0123456789abcdef" * 4, "fedcba9876543210" * 4


def heard_by(server, client, name=None):
    def listen(end):
        with server.wrap_socket(end, server_side=True) as link:
            return link.recv(10)

    near, far = socket.socketpair()
    with near, far, ThreadPoolExecutor() as pool:
        heard = pool.submit(listen, far)
        with client.wrap_socket(near, server_hostname=name) as link:
            link.sendall(b"secret")
            return heard.result()


def test_holders_of_one_token_trust_each_other():
    assert heard_by(tls.server_context(TOKEN), tls.client_context(TOKEN)) == b"secret"


def test_a_client_tells_nothing_to_a_server_with_another_token():
    with pytest.raises(ssl.SSLError):
        heard_by(tls.server_context(OTHER), tls.client_context(TOKEN))


@pytest.mark.parametrize("client", [tls.client_context(OTHER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)])
def test_a_server_hears_no_client_without_its_token(client):
    client.check_hostname, client.verify_mode = False, ssl.CERT_NONE
    with pytest.raises(OSError):
        heard_by(tls.server_context(TOKEN), client)


@pytest.mark.parametrize("year", [1971, 2027, 2300])
def test_openssl_takes_one_machines_certificate_by_anothers_authority_whatever_the_clock(tmp_path, year):
    require("openssl")
    tls.credentials(TOKEN, ["10.0.0.7", "head.example"]).write(tmp_path)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    (tmp_path / "ca.pem").write_bytes(tls.credentials(TOKEN).authority)
    checks = ["-attime", str((year - 1970) * 365 * 86400), "-verify_ip", "10.0.0.7", "-verify_hostname", "head.example"]
    subprocess.run(["openssl", "verify", *checks, "-CAfile", "ca.pem", "node.pem"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("token", ["hunter2", "correct-horse-battery", "ab" * 32])
def test_a_token_that_could_be_guessed_is_refused(token):
    with pytest.raises(UserError, match="could be guessed"):
        tls.require_strong(token)
    tls.require_strong(TOKEN)


def test_the_files_of_certify_serve_a_peer_that_checks_the_name(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", TOKEN)
    certify(tmp_path / "keys", ["10.0.0.7", "head.example"])
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(tmp_path / "keys/node.pem", tmp_path / "keys/node.key")
    client = tls.client_context(TOKEN)
    client.check_hostname = True
    assert [heard_by(server, client, name) for name in ("10.0.0.7", "head.example")] == [b"secret"] * 2
    with pytest.raises(ssl.SSLCertVerificationError):
        heard_by(server, client, "other.example")
    assert (tmp_path / "keys/node.key").stat().st_mode & 0o077 == 0
