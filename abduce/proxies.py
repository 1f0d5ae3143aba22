"""Creating an httpx client that uses the environment's proxies for every host but the local one."""

import ipaddress
import socket
from contextlib import suppress
from typing import Any, TypeVar

import httpx

from abduce.errors import AbduceError

HttpClient = TypeVar("HttpClient", httpx.Client, httpx.AsyncClient)


def create_http_client(client_class: type[HttpClient], url: httpx.URL, **options: Any) -> HttpClient:
    """Create a `client_class` with `options`, which bypasses proxies if `url` is on the local host."""
    if _is_local_host(url.host):  # a proxy would receive the API key, and connect to its own loopback interface
        return client_class(trust_env=False, verify=httpx.create_ssl_context(), **options)
    try:
        return client_class(**options)
    except ImportError as error:
        raise AbduceError(
            "A SOCKS proxy is configured. Run `pip install 'httpx[socks]'`, "
            "or unset HTTP_PROXY, HTTPS_PROXY and ALL_PROXY."
        ) from error
    except (ValueError, httpx.InvalidURL) as error:  # the message omits the value, which could contain a password
        raise AbduceError(
            "HTTP_PROXY, HTTPS_PROXY, ALL_PROXY or NO_PROXY is invalid. "
            "A proxy URL starts with http://, https:// or socks5://."
        ) from error


def _is_local_host(host: str) -> bool:
    """Return whether `host` is a localhost name, a loopback address or the unspecified address."""
    with suppress(OSError):
        host = socket.inet_ntoa(socket.inet_aton(host))  # expands short forms, such as 127.1
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
