"""The connection to the Dask scheduler that `--scheduler` names."""

import argparse
import contextlib
import json
import re
import time
from pathlib import Path
from typing import Any

from freshet.cli.options import user_path
from freshet.errors import FreshetError

_ADDRESS = re.compile(r"\w+://.+|[^/]+:[0-9]+")
_TLS_OPTIONS = "--tls-ca-file, --tls-cert and --tls-key"


def add_scheduler(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--scheduler", metavar="ADDRESS|FILE", help="compute on the workers of this Dask scheduler")
    add("--tls-ca-file", metavar="FILE", type=user_path, help="the certificate that the scheduler's is checked with")
    add("--tls-cert", metavar="FILE", type=user_path, help="the certificate to show to the scheduler")
    add("--tls-key", metavar="FILE", type=user_path, help="its private key, unless that is in the same file")


def connect(options: argparse.Namespace) -> contextlib.AbstractContextManager[object]:
    """A Dask client, or None without `--scheduler`."""
    files = {"tls_ca_file": options.tls_ca_file, "tls_client_cert": options.tls_cert, "tls_client_key": options.tls_key}
    files = {name: path for name, path in files.items() if path is not None}
    if options.scheduler is None:
        if files:
            raise FreshetError(f"{_TLS_OPTIONS} are for a Dask scheduler. Add --scheduler, or leave them out.")
        return contextlib.nullcontext()
    try:
        from distributed import Client
    except ImportError:
        raise FreshetError("--scheduler needs Dask. Install Freshet with its extra [dask].") from None
    # Given no address, Dask would start a cluster of its own, with a dashboard that is open to the network.
    address = _address(options.scheduler.strip())
    security = _security(address, files)
    try:
        return Client(address, security=security, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        certificates = ", and the certificates that it was started with" * address.startswith("tls://")
        raise FreshetError(
            f"No Dask scheduler answers at {address}: {str(error).rstrip('.')}. Give the address or the scheduler file "
            f"of one that is running{certificates}."
        ) from None


def _address(given: str) -> str:
    if not given:
        raise FreshetError("--scheduler needs an address, such as tls://HOST:8786, or a scheduler file.")
    return given if _ADDRESS.fullmatch(given) else _address_in(user_path(given))


def _address_in(path: Path) -> str:
    """A job script starts the scheduler just before us, so its file may still be to come. Dask would wait for ever."""
    import dask.config
    from dask.utils import parse_timedelta

    deadline = time.monotonic() + parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    while True:
        with contextlib.suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            address: str = json.loads(path.read_bytes())["address"]
            if _ADDRESS.fullmatch(address):
                return address
        if time.monotonic() >= deadline:
            raise FreshetError(
                f"{path} {'holds no address' if path.exists() else 'does not exist'}. Give --scheduler the file that "
                "`dask scheduler --scheduler-file` wrote, or an address such as tls://HOST:8786."
            )
        time.sleep(0.1)


def _security(address: str, files: dict[str, Path]) -> Any:
    """Dask's own configuration fills in what the options leave out."""
    from distributed import Security

    encrypted = address.startswith(("tls://", "wss://"))
    if files and not encrypted:
        raise FreshetError(
            f"The scheduler at {address} does not use TLS, so anyone who reaches it can run code as you. Start it with "
            f"{_TLS_OPTIONS}, and give its tls:// address."
        )
    if not files and not encrypted:
        return None
    for path in files.values():
        if not path.is_file():
            raise FreshetError(f"There is no file {path}. Check {_TLS_OPTIONS}.")
    security = Security(**{name: str(path) for name, path in files.items()})
    try:
        context = security.get_connection_args("client")["ssl_context"]
    except OSError as error:
        raise FreshetError(f"The TLS files can't be used: {error}. Give {_TLS_OPTIONS} matching PEM files.") from None
    if context is None:
        raise FreshetError(f"The scheduler at {address} uses TLS. Add {_TLS_OPTIONS}.")
    return security
