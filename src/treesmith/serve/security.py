"""TLS and bearer token authentication, shared by all ports."""

import hmac
import ipaddress
import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from grpc import StatusCode

from treesmith.errors import TreesmithError
from treesmith.files import read_bytes
from treesmith.serve.protocol.errors import RequestError

TOKEN_VARIABLE = "TREESMITH_TOKEN"


@dataclass(frozen=True)
class Security:
    certificate: Path | None = None
    key: Path | None = None
    client_ca: Path | None = None
    token: bytes | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if (self.certificate is None) != (self.key is None):
            raise TreesmithError("TLS needs both --tls-cert and --tls-key")
        if self.client_ca and not self.certificate:
            raise TreesmithError("--tls-client-ca needs --tls-cert and --tls-key as well")
        self.create_tls_context("h2")

    def require_authentication(self, address: str) -> None:
        """Raise if other machines could connect to the numeric `address` without credentials."""
        if not (self.token or self.client_ca or ipaddress.ip_address(address).is_loopback):
            raise TreesmithError(
                f"--host {address} is not a loopback address, and no authentication is set; "
                f"add --token-file (or {TOKEN_VARIABLE}) or --tls-client-ca, or pass "
                "--allow-unauthenticated if the network or a proxy restricts access"
            )

    def create_tls_context(self, protocol: str) -> ssl.SSLContext | None:
        if self.certificate is None:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols([protocol])
        try:
            # An explicit password stops OpenSSL from prompting on the terminal.
            context.load_cert_chain(self.certificate, self.key, password=b"")
        except OSError as error:
            raise TreesmithError(
                f"cannot use {self.certificate} with {self.key} ({error.strerror}); give a PEM "
                "certificate and its own private key, without a passphrase"
            ) from error
        if self.client_ca:
            context.verify_mode = ssl.CERT_REQUIRED
            try:
                context.load_verify_locations(self.client_ca)
            except OSError as error:
                raise TreesmithError(
                    f"cannot use {self.client_ca} ({error.strerror}); give PEM certificates"
                ) from error
        return context

    def check_token(self, authorization: bytes) -> None:
        """Check the value of a request's `authorization` header."""
        if self.token is None:
            return
        scheme, _, token = authorization.partition(b" ")
        if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), self.token):
            raise RequestError(
                StatusCode.UNAUTHENTICATED,
                "the token is missing or wrong; send the header 'authorization: Bearer TOKEN'",
            )


def read_token(path: Path | None) -> bytes | None:
    """Read the token from `path`, or else from the environment. An empty token is an error."""
    if path is not None:
        token = read_bytes(path).decode("utf-8-sig", errors="replace").strip()
    elif TOKEN_VARIABLE in os.environ:
        token = os.environ[TOKEN_VARIABLE].strip()
    else:
        return None
    if not re.fullmatch(r"[!-~]+", token):
        raise TreesmithError(
            f"{path or TOKEN_VARIABLE} must hold one token: printable ASCII, without spaces"
        )
    return token.encode()
