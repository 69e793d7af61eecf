"""Build contexts for mutual TLS 1.2 or newer, and explain failed handshakes."""

import socket
import ssl
from dataclasses import dataclass
from pathlib import Path

from ai.core.errors import UserError


@dataclass(frozen=True)
class Credentials:
    """Our certificate and private key, and the certificates that we trust, as PEM files."""

    certificate: Path | None = None
    key: Path | None = None
    trusted: Path | None = None
    key_password: str = ""

    def as_client(self) -> ssl.SSLContext:
        return self._context(ssl.PROTOCOL_TLS_CLIENT)

    def as_server(self) -> ssl.SSLContext:
        return self._context(ssl.PROTOCOL_TLS_SERVER)

    def _context(self, side: int) -> ssl.SSLContext:
        context = ssl.SSLContext(side)
        context.minimum_version, context.verify_mode = ssl.TLSVersion.TLSv1_2, ssl.CERT_REQUIRED
        # A partial chain lets a site trust one device's certificate without trusting its issuer.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        try:
            if self.certificate:
                # Without a password of any kind, OpenSSL would wait for one at the terminal.
                context.load_cert_chain(self.certificate, self.key, self.key_password)
        except OSError as error:
            raise UserError(
                f"The certificate {self.certificate} cannot be loaded ({cause(error)}): it and its "
                "key must be PEM files that belong together, and that this user can read."
            ) from None
        try:
            if self.trusted:
                context.load_verify_locations(self.trusted)
        except OSError as error:
            raise UserError(
                f"The certificates in {self.trusted} cannot be loaded ({cause(error)}): it must "
                "be a PEM file that this user can read."
            ) from None
        return context


def cause(error: OSError) -> str:
    """Describe a TLS or socket error in a few words, for use inside a message."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return error.verify_message.rstrip(".")
    if isinstance(error, ssl.SSLError):
        return (error.reason or "wrong format or password").replace("_", " ").lower()
    return error.strerror or "no answer"


def diagnose_handshake(tcp: socket.socket, context: ssl.SSLContext, name: str) -> str:
    """Try a TLS handshake, and say what went wrong, in words that follow the peer's name."""
    try:
        context.wrap_socket(tcp, server_hostname=name).close()
    except ssl.SSLCertVerificationError as error:
        return (
            f"is not trusted ({cause(error)}): check tls.trusted, and the name in its certificate"
        )
    except OSError as error:
        return f"broke off the TLS handshake ({cause(error)}): check that it uses TLS and trusts us"
    # In TLS 1.3 the server verifies our certificate after the handshake.
    return "hung up after the TLS handshake: check that it trusts our certificate"
