"""Keys for mutual TLS among one cluster's machines.

Dask checks no host names, so any certificate from the authority opens the cluster. That is why the
authority is made for this cluster alone, and its own key is not kept.
"""

import glob
import ipaddress
import secrets
import shlex
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from boxnorm.errors import InputError, StorageError

PEM = serialization.Encoding.PEM

KeyPair = tuple[ec.EllipticCurvePrivateKey, x509.Certificate]

# The folder may be copied to another machine, so the file finds it by its own place.
ENVIRONMENT = """\
# Source this in bash or zsh, for Dask and MLflow to use these certificates.
boxnorm_tls="$(cd "$(dirname "${{BASH_SOURCE[0]:-$0}}")" && pwd)"
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE="$boxnorm_tls/ca.pem"
{roles}
export MLFLOW_TRACKING_CLIENT_CERT_PATH="$boxnorm_tls/{holder}.pem"

# Other HTTPS servers must still verify. So this names a file with the cluster's authority and
# those in the file or folder that it is given, or else the public ones.
boxnorm_bundle() (
    bundle="$boxnorm_tls/bundle.pem"
    if [ -n "$1" ] && [ "$1" != "$bundle" ]; then
        bundle=$(mktemp)
        find -L "$boxnorm_tls/ca.pem" "$1" -type f -exec awk 1 {{}} + >"$bundle"
    fi
    echo "$bundle"
)
export REQUESTS_CA_BUNDLE="$(boxnorm_bundle "${{REQUESTS_CA_BUNDLE:-${{CURL_CA_BUNDLE:-}}}}")"
if [ -n "${{MLFLOW_TRACKING_SERVER_CERT_PATH:-}}" ]; then
    export MLFLOW_TRACKING_SERVER_CERT_PATH="$(boxnorm_bundle "$MLFLOW_TRACKING_SERVER_CERT_PATH")"
fi
"""
ORIGINS = """
# The addresses at which a browser may open the MLflow UI.
boxnorm_ui={origins}
export MLFLOW_SERVER_CORS_ALLOWED_ORIGINS="${{MLFLOW_SERVER_CORS_ALLOWED_ORIGINS:-$boxnorm_ui}}"
"""
ROLES = {"node": ("SCHEDULER", "WORKER", "CLIENT"), "client": ("CLIENT",)}


def write_certificates(folder: Path, hosts: Sequence[str], days: int) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise StorageError(f"{folder} exists, and a cluster may depend on it; name a new folder")
    names = [host_name(host) for host in dict.fromkeys(["localhost", "127.0.0.1", "::1", *hosts])]
    # Of the nine uses of a key, an authority has keyCertSign (5) and cRLSign (6).
    may_sign = x509.KeyUsage(*(use in (5, 6) for use in range(9)))
    authority = issue("authority", None, days, may_sign)
    client, server = ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH
    serving = x509.ExtendedKeyUsage([client, server]), x509.SubjectAlternativeName(names)
    holders = {
        "node": issue("node", authority, days, *serving),
        "client": issue("client", authority, days, x509.ExtendedKeyUsage([client])),
    }
    password = secrets.token_urlsafe(12).encode()
    locked = serialization.BestAvailableEncryption(password)
    files = {
        "ca.pem": authority[1].public_bytes(PEM),
        "bundle.pem": authority[1].public_bytes(PEM) + Path(certifi.where()).read_bytes(),
        "browser.p12": pkcs12.serialize_key_and_certificates(
            b"boxnorm", *holders["client"], [authority[1]], locked
        ),
        "browser.txt": password + b"\n",
    }
    for holder, (key, certificate) in holders.items():
        plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        files[f"{holder}.pem"] = certificate.public_bytes(PEM) + key.private_bytes(PEM, *plain)
        roles = "\n".join(
            f'export DASK_DISTRIBUTED__COMM__TLS__{role}__CERT="$boxnorm_tls/{holder}.pem"'
            for role in ROLES[holder]
        )
        files[f"{holder}.env"] = ENVIRONMENT.format(roles=roles, holder=holder).encode()
    files["node.env"] += ORIGINS.format(origins=shlex.quote(origins(names))).encode()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).touch(mode=0o600)
        (folder / name).write_bytes(content)


def issue(
    name: str, authority: KeyPair | None, days: int, *extensions: x509.ExtensionType
) -> KeyPair:
    """A new key, with a certificate from the `authority`. With none, it is an authority itself."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    common = x509.NameAttribute(NameOID.COMMON_NAME, f"boxnorm {name} {secrets.token_hex(4)}")
    subject = x509.Name([common])
    signer, issuer = (authority[0], authority[1].subject) if authority else (key, subject)
    builder = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(not authority, None if authority else 0), True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False
        )
    )
    for extension in extensions:
        builder = builder.add_extension(extension, critical=not authority)
    return key, builder.sign(signer, hashes.SHA256())


def host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not host.isascii() or set(host) & set(":/ "):
            raise InputError(f"{host!r} is not a host's name or IP address alone") from None
        return x509.DNSName(host)


def origins(names: Sequence[x509.GeneralName]) -> str:
    """MLflow's patterns for these hosts, on any port, as browsers spell them."""
    patterns = []
    for name in names:
        host = str(name.value).lower()
        if ":" in host:  # IPv6, whose brackets are literal only where there is no "*"
            patterns += [f"https://[{host}]", glob.escape(f"https://[{host}]") + ":*"]
        else:
            patterns += [f"https://{host}", f"https://{host}:*"]
    return ",".join(patterns)
