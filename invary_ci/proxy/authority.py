"""A certificate authority for one run. Its key stays in memory, and no store learns of it.

Making it takes about as long as starting an interpreter. So the files of trusted roots are named
first, and `complete_trust` then adds the authority, perhaps while a worker starts.
"""

from __future__ import annotations

import atexit
import os
import re
import shutil
import ssl
import tempfile
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import certifi

if TYPE_CHECKING:
    import trustme

# These replace a client's roots, so their file must hold the usual ones too.
_ROOT_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE"),
    "GIT_SSL_CAINFO",
)
_CERTIFICATE = rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----"
_NODE_VARIABLE = "NODE_EXTRA_CA_CERTS"
_writings: list[Callable[[], None]] = []  # each is cached, and so is done once


def trust_variables(inherited: Mapping[str, str]) -> dict[str, str]:
    """They make a program trust the authority, beside all that it trusted before."""
    given = {**os.environ, **inherited}
    named = [given[name] for name in _ROOT_VARIABLES if given.get(name)]
    usual = ssl.get_default_verify_paths().cafile or certifi.where()
    roots = named if given.get("SSL_CERT_FILE") else [usual, *named]
    extra = [given[_NODE_VARIABLE]] if given.get(_NODE_VARIABLE) else []
    return dict.fromkeys(_ROOT_VARIABLES, _bundle(*roots)) | {_NODE_VARIABLE: _bundle(*extra)}


@cache
def java_trust_store(bundle: str) -> str:
    store = Path(bundle).with_suffix(".p12")
    _writings.append(cache(lambda: _write_for_java(bundle, store)))
    return str(store)


def complete_trust() -> None:
    """Of all the files that were named. No code of the user's may read one before this."""
    for write in _writings:
        write()


def _write_for_java(bundle: str, store: Path) -> None:
    """Java reads no PEM file, and takes a certificate only under a name of its own."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

    trusted = []
    for at, pem in enumerate(re.findall(_CERTIFICATE, Path(bundle).read_bytes())):
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):  # of old roots
            trusted.append(
                pkcs12.PKCS12Certificate(x509.load_pem_x509_certificate(pem), b"%d" % at)
            )
    store.write_bytes(pkcs12.serialize_java_truststore(trusted, NoEncryption()))


@cache
def server_context(host: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    _authority().issue_cert(host).configure_cert(context)
    return context


@cache
def _authority() -> trustme.CA:
    import trustme

    return trustme.CA(organization_name="Invary", path_length=0)


@cache
def _folder() -> str:
    folder = tempfile.mkdtemp(prefix="invary-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@cache
def _bundle(*files: str) -> str:
    handle, path = tempfile.mkstemp(".pem", dir=_folder())
    with open(handle, "wb") as bundle:
        for file in dict.fromkeys(files):
            with suppress(OSError):
                bundle.write(Path(file).read_bytes() + b"\n")
    _writings.append(cache(lambda: _authority().cert_pem.write_to_path(path, append=True)))
    return path
