"""Connecting to a scheduler by its address, with mutual TLS if there are credentials."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from distributed import Client, Security

from hama_ops.errors import InputError, Unavailable

CONNECT_SECONDS = 8


class _Dialled(Client):
    """Closed at once if it cannot start. Left to the garbage collector, it could close while
    another event loop of Dask's starts, and the two would wait for one lock for ever."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        try:
            super().__init__(*arguments, **settings)
        except Exception:
            with suppress(Exception):
                self.close()
            raise


def dial(address: Any, credentials: Path | None) -> Client:
    if not isinstance(address, str):
        raise InputError(f"scheduler must be an address or a Dask Client, not {address!r}")
    try:
        security = credentials and security_from(credentials)
        return _Dialled(address, timeout=CONNECT_SECONDS, security=security, set_as_default=False)
    except (ValueError, TypeError) as error:
        raise InputError(f"cannot use the scheduler address {address!r}: {error}") from error
    except OSError as error:
        raise Unavailable(
            f"no Dask scheduler answers at {address}: check the address, and TLS if it has that"
        ) from error


def security_from(credentials: Path) -> Security:
    """Mutual TLS in which every party holds the one self-signed certificate in the folder."""
    cert, key = str(credentials / "cert.pem"), str(credentials / "key.pem")
    files = {"tls_ca_file": cert}
    for role in ("client", "scheduler", "worker"):
        files |= {f"tls_{role}_cert": cert, f"tls_{role}_key": key}
    return Security(require_encryption=True, **files)
