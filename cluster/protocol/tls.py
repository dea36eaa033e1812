"""Mutual TLS among all who have the cluster's token.

The key of a certificate authority is derived from the token, so each holder signs a certificate for itself and trusts
just those of the others. No certificate is handed around, and none needs renewing.
"""

import hashlib
import ipaddress
import os
import ssl
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from ...plan.core.errors import UserError

AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE = "ca.pem", "node.pem", "node.key"
AUTHORITY_NAME = "shardjoin cluster authority"
MEMBER_NAME = "member.shardjoin.invalid"  # in every certificate, since the name that is dialled may be a tunnel's

_CURVE = ec.SECP256R1()  # Ray's TLS library takes no Ed25519
# A holder of the token could sign a new certificate at any time. An expiry would only fail old nodes and wrong clocks.
_VALID_FROM, _VALID_UNTIL = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
_TOKEN_LENGTH, _TOKEN_VARIETY = 32, 8


@dataclass(frozen=True, repr=False)
class Credentials:
    """Each is PEM text."""

    authority: bytes
    certificate: bytes
    key: bytes

    def write(self, folder: Path) -> None:
        """Each file appears whole, and only its owner can read it."""
        for name, content in (
            (AUTHORITY_FILE, self.authority),
            (CERTIFICATE_FILE, self.certificate),
            (KEY_FILE, self.key),
        ):
            descriptor, draft = tempfile.mkstemp(prefix=".", dir=folder)
            with open(descriptor, "wb") as file:
                file.write(content)
            os.replace(draft, folder / name)


def credentials(token: str, hosts: Iterable[str] = ()) -> Credentials:
    """A new key and its certificate. `hosts` are for peers that check the name they dial, as Ray's processes do."""
    signer, key = _authority_key(token), ec.generate_private_key(_CURVE)
    names = x509.SubjectAlternativeName(map(_host_name, dict.fromkeys([MEMBER_NAME, "localhost", "127.0.0.1", *hosts])))
    authority = _draft(AUTHORITY_NAME, signer).add_extension(x509.BasicConstraints(True, 0), critical=True)
    member = _draft(MEMBER_NAME, key).add_extension(names, critical=False)
    return Credentials(
        authority.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM),
        member.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM),
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    )


def server_context(token: str) -> ssl.SSLContext:
    context = _context(ssl.PROTOCOL_TLS_SERVER, token)
    context.num_tickets = 0  # nobody resumes a session
    return context


def client_context(token: str) -> ssl.SSLContext:
    """It checks no host's name: the signature alone shows that the peer has the token."""
    return _context(ssl.PROTOCOL_TLS_CLIENT, token)


def require_strong(token: str) -> None:
    """Whoever can reach a port gets a certificate, and can try guesses against it at leisure."""
    if len(token) < _TOKEN_LENGTH or len(set(token)) < _TOKEN_VARIETY:
        cause = f"the token could be guessed. On a network it needs at least {_TOKEN_LENGTH} random characters."
        raise UserError(None, cause, "Make one: export RAY_AUTH_TOKEN=$(openssl rand -hex 32)")


def _context(side: ssl._SSLMethod, token: str) -> ssl.SSLContext:
    context, own = ssl.SSLContext(side), credentials(token)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=own.authority.decode())
    with tempfile.NamedTemporaryFile(buffering=0) as file:  # the library takes a key only from a file
        file.write(own.certificate + own.key)
        context.load_cert_chain(file.name)
    return context


@cache
def _authority_key(token: str) -> ec.EllipticCurvePrivateKey:
    """Every release must derive the same key, or it could not even tell another that their releases differ."""
    seed = hashlib.scrypt(os.fsencode(token), salt=AUTHORITY_NAME.encode(), n=1 << 14, r=8, p=1, dklen=48)
    return ec.derive_private_key(int.from_bytes(seed) % (_CURVE.group_order - 1) + 1, _CURVE)


def _draft(subject: str, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    issuer, owner = (x509.Name([x509.NameAttribute(x509.OID_COMMON_NAME, name)]) for name in (AUTHORITY_NAME, subject))
    return x509.CertificateBuilder(
        issuer, owner, key.public_key(), x509.random_serial_number(), _VALID_FROM, _VALID_UNTIL
    )


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())
