"""What crosses the bridge of a test's own network, as tcpdump has seen it."""

import base64
import signal
import struct
import subprocess
from urllib.parse import quote

_FILE_HEADER, _PACKET_HEADER, _ETHERNET = 24, 16, 14
_SYN = 2


class Capture:
    def __init__(self, network, path):
        self._path = path
        tcpdump = ["tcpdump", "-i", "hub", "-n", "-U", "-B", "131072", "-Z", "root", "-w", "-"]
        with path.open("wb") as file:
            command = ["ip", "netns", "exec", network._hub, *tcpdump]
            self._process = subprocess.Popen(command, stdout=file, stderr=subprocess.PIPE, text=True)
        assert any("listening on hub" in line for line in self._process.stderr)

    def holds(self, secret):
        content = self._path.read_bytes()
        return any(spelling in content for spelling in _spellings(secret))

    def finish(self):
        self._process.send_signal(signal.SIGINT)
        assert "\n0 packets dropped by kernel" in self._process.communicate()[1]

    def close(self):
        self._process.kill()
        self._process.wait()
        self._process.stderr.close()

    def openings(self):
        """The first bytes of each direction of each TCP connection, with its two IP addresses and its two ports."""
        starts = {}
        for packet in self._packets():
            if packet[12:14] != b"\x08\x00" or packet[_ETHERNET + 9] != 6:
                continue
            ip = packet[_ETHERNET:]
            tcp = ip[(ip[0] & 15) * 4 :]
            *ports, sequence = struct.unpack_from("!HHI", tcp)
            ends = tuple(".".join(map(str, ip[at : at + 4])) for at in (12, 16)), tuple(ports)
            if tcp[13] & _SYN:
                starts[ends] = (sequence + 1) % (1 << 32)
            elif starts.get(ends) == sequence and (payload := tcp[(tcp[12] >> 4) * 4 :]):
                yield *ends, payload

    def _packets(self):
        content, at = self._path.read_bytes(), _FILE_HEADER
        while at < len(content):
            (size,) = struct.unpack_from("=I", content, at + 8)
            at += _PACKET_HEADER + size
            yield content[at - size : at]


def _spellings(text):
    raw = text.encode()
    yield from (raw, quote(text, safe="").encode(), raw.hex().encode(), raw.hex().upper().encode())
    yield from (text.encode(encoding) for encoding in ("utf-16-le", "utf-16-be", "utf-32-le"))
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield from (encode(b"x" * shift + raw)[4:-4] for shift in range(3))
    if set(text) <= set("0123456789abcdef"):
        yield bytes.fromhex(text)
