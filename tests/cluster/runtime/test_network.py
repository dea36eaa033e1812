"""The connections between a job's processes, over real sockets, with a thread for each end."""

import secrets
import socket
import ssl
import threading
from contextlib import closing, suppress
from random import Random

import numpy as np
import pyarrow as pa
import pytest

from shardjoin.cluster.network.endpoint import Directory, Endpoint, Tls, listen
from shardjoin.cluster.network.frames import LENGTH, decode, encode
from shardjoin.cluster.network.link import GREETING
from shardjoin.cluster.protocol.job import WorkerId
from shardjoin.cluster.protocol.mail import Letter, Mailbox
from shardjoin.cluster.protocol.spool import Spool
from shardjoin.cluster.protocol.tls import client_context, server_context
from shardjoin.cluster.supervisor.supervisor import LostError

A, B = WorkerId("shard", 0), WorkerId("shard", 1)
TOKEN = secrets.token_hex(32)


class End:
    def __init__(self, identity, directory, listener, tls):
        self.got = []
        self.endpoint = Endpoint(identity, directory, lambda *arrival: self.got.append(arrival), listener, tls)

    def wait_for(self, count):
        while len(self.got) < count:
            self.endpoint.wait(None)
        return [message for _, _, message in self.got]


@pytest.fixture(params=["plain", "tls"])
def pair(request):
    tls = Tls(client_context(TOKEN), server_context(TOKEN)) if request.param == "tls" else None
    listeners = {worker: listen("127.0.0.1") for worker in (A, B)}
    directory = Directory({worker: listener.getsockname() for worker, listener in listeners.items()})
    ends = [End(worker, directory, listeners[worker], tls) for worker in (A, B)]
    yield *ends, directory, tls
    for end in ends:
        with suppress(AttributeError):  # closed by the test
            end.endpoint.close()


def in_threads(*works):
    threads = [threading.Thread(target=work, daemon=True) for work in works]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(120)
    assert not any(thread.is_alive() for thread in threads)


def test_two_that_send_each_other_more_than_the_system_holds_get_all_in_order(pair):
    a, b, *_ = pair
    random = Random(0)
    sizes = [3_000_000, *(random.choice((0, 1, 2_000, 8_185, 20_000)) for _ in range(200)), 1_000_000]
    batches = [pa.record_batch({"n": np.arange(size)}) for size in sizes]

    def exchange(end, peer):
        for rows in batches:
            end.endpoint.send([(peer, rows)])
            end.endpoint.flush()
        end.wait_for(len(batches))
        end.endpoint.flush()

    in_threads(lambda: exchange(a, B), lambda: exchange(b, A))
    for end, peer in (a, B), (b, A):
        assert [(sender, rows) for sender, _, rows in end.got] == [(peer, rows) for rows in batches]


def test_a_caller_without_the_secret_is_dropped_unheard_and_does_no_harm(pair):
    a, b, directory, tls = pair
    replies = []

    def stranger():
        with suppress(OSError), closing(socket.create_connection(directory.addresses[B])) as connection:
            connection = tls.client.wrap_socket(connection) if tls else connection
            connection.sendall(GREETING.pack(bytes(32), 0) + b"".join(encode("not of this job")))
            replies.append(connection.recv(100))
        socket.create_connection(directory.addresses[B]).close()  # as a check of the port would
        a.endpoint.send([(B, "of this job")])
        a.endpoint.flush()

    in_threads(stranger, lambda: b.wait_for(1))
    assert (b.wait_for(1), b"".join(replies)) == (["of this job"], b"")


def test_a_caller_with_another_token_cannot_shake_hands():
    listener = listen("127.0.0.1")
    directory = Directory({A: None, B: listener.getsockname()})
    b = End(B, directory, listener, Tls(client_context(TOKEN), server_context(TOKEN)))
    other = secrets.token_hex(32)
    a = End(A, directory, None, Tls(client_context(other), server_context(other)))
    with closing(a.endpoint), closing(b.endpoint), pytest.raises(LostError) as lost:
        a.endpoint.send([(B, "rows")])
        while True:
            b.endpoint.wait(0.01)
            a.endpoint.wait(0.01)
    assert isinstance(lost.value.__cause__, ssl.SSLCertVerificationError) and b.got == []


def test_a_peer_that_ends_is_lost_once_its_messages_are_in(pair):
    a, b, *_ = pair

    def speak():
        a.endpoint.send([(B, "first")])
        a.wait_for(1)
        a.endpoint.send([(B, "last")])
        a.endpoint.flush()
        a.endpoint.close()

    def listen_on():
        b.wait_for(1)
        b.endpoint.send([(A, "heard")])
        with suppress(LostError):
            b.wait_for(3)

    in_threads(speak, listen_on)
    assert b.wait_for(2) == ["first", "last"]


def test_a_slice_travels_without_the_rest_of_its_batch():
    rows = pa.record_batch({"k": [f"key {number}" for number in range(100_000)], "m": pa.nulls(100_000)})[500:503]
    sent = b"".join(encode({"rows": [rows, rows.select([])]}))
    got = decode(pa.py_buffer(sent[LENGTH.size :]))["rows"]
    assert (got[0], len(got[1])) == (rows, 3) and len(sent) < 2_000


def test_letters_beyond_the_limit_wait_on_disk_and_keep_their_order(tmp_path):
    mailbox, topic = Mailbox(Spool(lambda: tmp_path), 250), ("parcel",)
    for number in range(5):
        assert mailbox.has(A, topic) == (number > 3)
        mailbox.put(Letter(A, topic, number, 100, is_last=number >= 3))
    assert (len(list(tmp_path.iterdir())), mailbox.has(B, topic)) == (3, False)
    assert [mailbox.take(A, topic), mailbox.take(A, topic), mailbox.has(A, topic)] == [[0, 1, 2, 3], [4], False]
    mailbox.put(Letter(A, topic, 5, 250))
    assert list(tmp_path.iterdir()) == []
