"""Stored names as Airflow assets."""

from urllib.parse import SplitResult, quote, unquote, urlsplit

from airflow.sdk import Asset

from hama_ops.jobs.inputs import SCHEME


def asset(name: str) -> Asset:
    """Make the Airflow asset of a stored name, to schedule a DAG by.

    It equals `Asset("hama://NAME")`, and also takes names with characters that a URI reserves.

    Parameters
    ----------
    name : str
        A stored name.

    Returns
    -------
    airflow.sdk.Asset

    Raises
    ------
    InputError
        If the name could not be stored.

    Examples
    --------
    >>> from hama_ops.airflow.assets import asset
    >>> asset("why?").uri
    'hama://why%3F'
    """
    name = _plain(name)
    return Asset(name=SCHEME + name, uri=_uri(name))


def normalized(uri: SplitResult) -> SplitResult:
    """Airflow calls this on every hama:// asset. It refuses what cannot be a stored name."""
    if uri.query:
        raise ValueError("a stored name that holds ? needs hama_ops.airflow.assets.asset(NAME)")
    return urlsplit(_uri(_plain(unquote(uri.netloc + uri.path.rstrip("/")))))


def _plain(name: str) -> str:
    from hama_ops.storage.names import plain_name  # its package loads NumPy

    return plain_name(name)


def _uri(name: str) -> str:
    # Airflow drops a fragment, a password and a slash at the end, which would merge two names.
    return SCHEME + quote(name, safe="" if name.strip("/") != name else "/")
