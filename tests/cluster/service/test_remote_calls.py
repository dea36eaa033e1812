"""A client and a control service, without Ray."""

import json
import os
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from harness import wait_for

from shardjoin.cluster.protocol import tls
from shardjoin.cluster.ray.connection import find_ray, remote_head
from shardjoin.cluster.remote import client
from shardjoin.cluster.remote.messages import MAX_BYTES, line
from shardjoin.plan.core.errors import JobError, Place, UserError

TOKEN = "0123456789abcdef" * 4
SERVICE = """
import os, socket, sys
from shardjoin.cluster.protocol.release import release
from shardjoin.cluster.remote import server
from shardjoin.cluster.remote.messages import Greeting, python_version

server.MAX_CALLS = 3
nodes = [("127.0.0.1", "/on/another/machine")]
greeting = Greeting(release(), python_version(), sys.argv[2], "127.0.0.1:1", "127.0.0.1:2", False, nodes)
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
server.ControlService(sys.argv[1], lambda: greeting).serve(listener)
"""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    command = [sys.executable, "-P", "-c", SERVICE, TOKEN, tmp_path_factory.mktemp("head")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield f"127.0.0.1:{process.stdout.readline().strip()}"
        process.kill()


@pytest.fixture
def head(service, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", TOKEN)
    return client.reach(service)


def send(address, context, request):
    """Gives the open connection, and its lines."""
    link = context.wrap_socket(socket.create_connection(client.split_address(address), 60))
    link.sendall(request)
    return link, link.makefile("rb")


def request_for(function, *arguments, is_passive=False):
    call = client.cloudpickle.dumps((function, arguments))
    return line(bytes=len(call), is_passive=is_passive) + call


def test_a_call_runs_in_the_heads_folder_and_prints_here(head, capsys):
    def work(word):
        print(word)
        sys.stdout.buffer.write(b"a,b\n")
        print("note", file=sys.stderr)
        return [os.getcwd()]

    assert head.call(work, "广告") == [head.folder] != [os.getcwd()]
    assert capsys.readouterr() == ("广告\na,b\n", "note\n")


def test_errors_and_exits_come_back_as_themselves(head):
    def fail(error):
        raise error

    with pytest.raises(UserError, match=r"^job\.sql:3: cause\.\nFix\.$"):
        head.call(fail, UserError(Place("job.sql", 3), "cause.", "Fix."))
    with pytest.raises(SystemExit, match="3"):
        head.call(sys.exit, 3)
    with pytest.raises(JobError, match="the head has stopped answering"):
        head.call(os._exit, 0)


@pytest.mark.parametrize("token, words", [("another", "refused this token"), ("", "wants a token")])
def test_a_wrong_token_is_named(service, monkeypatch, token, words):
    monkeypatch.setenv("RAY_AUTH_TOKEN", token)
    with pytest.raises(UserError, match=words):
        client.reach(service)


@pytest.mark.parametrize("has_certificate", [True, False])
def test_without_the_token_nothing_is_read_or_run(head, here, has_certificate):
    context = tls.client_context("another") if has_certificate else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with suppress(OSError):
        link, lines = send(head.dialled, context, request_for(os.mkdir, str(here / "made")))
        with link, lines:
            assert lines.read() == b""
    head.call(os.mkdir, str(here / "made"))  # which would fail if the first had run


def test_a_listener_that_is_no_cluster_hears_no_token(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", TOKEN)
    heard = []

    def listen():
        for _ in range(2):
            with listener.accept()[0] as link:
                heard.append(link.recv(1 << 16))
                link.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=listen, daemon=True).start()
        with pytest.raises(UserError, match=r"no cluster answers here\. What listens there has no TLS"):
            find_ray(f"127.0.0.1:{listener.getsockname()[1]}")
    assert len(heard) == 2 and TOKEN.encode() not in b"".join(heard)


def test_a_listener_that_says_nothing_is_given_up(monkeypatch):
    monkeypatch.setattr(client, "_HANDSHAKE_S", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(UserError, match="No answer in time"):
        client.reach(f"127.0.0.1:{listener.getsockname()[1]}")


def test_a_tunnel_to_a_cluster_on_loopback_does_not_make_this_machine_a_node(head):
    assert remote_head(head.dialled) == head
    with pytest.raises(UserError, match="no other machine can be a node"):
        find_ray(head.dialled)


def test_another_release_or_python_is_named(head):
    with pytest.raises(UserError, match=r"the cluster has shardjoin 0\.0\.9\+abc, and this machine has \d"):
        replace(head, release="0.0.9+abc").call(os.getcwd)
    head.require_same_python()
    with pytest.raises(UserError, match=r"Use Python 3\.9 here"):
        replace(head, python="3.9").require_same_python()


def test_both_ends_refuse_a_call_that_is_too_large(head):
    with pytest.raises(UserError, match="a cluster accepts 64"):
        head.call(len, bytes(MAX_BYTES))
    link, lines = send(head.dialled, tls.client_context(TOKEN), line(bytes=MAX_BYTES + 1, is_passive=False))
    with link, lines:
        assert "more than 64 MiB" in json.loads(lines.readlines()[-1])["error"][2]


@pytest.mark.parametrize("is_passive", [True, False])
def test_only_a_passive_call_ends_with_its_client(head, here, is_passive):
    def work(folder):
        import time

        while not os.path.exists(f"{folder}/go"):
            print(os.getpid())
            time.sleep(0.02)
        os.mkdir(f"{folder}/done")

    link, lines = send(head.dialled, tls.client_context(TOKEN), request_for(work, str(here), is_passive=is_passive))
    with link, lines:
        pid = next(int(json.loads(text)["stdout"]) for text in lines if text.startswith(b'{"stdout"'))
    if not is_passive:
        head.call(os.mkdir, str(here / "go"))
    wait_for(lambda: not psutil.pid_exists(pid))
    assert Path("done").exists() != is_passive


def test_a_command_that_the_head_suggests_comes_with_the_address(head, capsys, monkeypatch):
    def refuse():
        from shardjoin.plan.core.errors import UserError

        raise UserError("ctr", "it is stopped.", "Run shardjoin resume ctr")

    hint = f"From this machine, add --address {head.dialled}"
    with pytest.raises(UserError, match=f"resume ctr\n{hint}"):
        head.call(refuse)
    head.call(print, "To go on: shardjoin resume ctr")
    assert capsys.readouterr().err == f"{hint}\n"
    monkeypatch.setenv("SHARDJOIN_ADDRESS", head.dialled)
    head.call(print, "To go on: shardjoin resume ctr")
    assert capsys.readouterr().err == ""


def test_a_call_past_the_limit_is_refused_until_another_ends(head):
    def follow():
        import time

        while True:
            print("waiting")
            time.sleep(0.02)

    def is_taken():
        with suppress(JobError):
            return head.call(len, "a")

    with ExitStack() as clients:
        for _ in range(3):
            link, lines = send(head.dialled, tls.client_context(TOKEN), request_for(follow, is_passive=True))
            clients.enter_context(link), clients.enter_context(lines)
            assert any(text.startswith(b'{"stdout"') for text in lines)
        with pytest.raises(JobError, match="already running 3 commands"):
            head.call(len, "a")
    wait_for(is_taken)
