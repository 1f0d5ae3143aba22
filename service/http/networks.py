"""Parse the values of `--allowed-network`."""

import sys
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import TypeAlias

from abduce.errors import UserError

Network: TypeAlias = IPv4Network | IPv6Network

_ATTACHED = "attached"
_ROUTING_TABLE_PATH = Path("/proc/net/route")


def parse_networks(values: Iterable[str]) -> list[Network]:
    """Parse `values`, each an address, a CIDR range, or "attached" for all directly attached networks."""
    networks: list[Network] = []
    for value in values:
        try:
            networks += _read_attached_networks() if value == _ATTACHED else [ip_network(value, strict=False)]
        except (ValueError, OSError) as error:
            raise UserError(
                f"--allowed-network is {value!r}, but must be an address, a range such as 10.1.0.0/16, "
                f"or on Linux `attached`: {error}."
            ) from error
    return networks


def _read_attached_networks() -> list[Network]:
    """Read the IPv4 networks that are reachable without a gateway from the kernel's routing table."""

    def parse_address(hexadecimal: str) -> IPv4Address:
        return IPv4Address(int(hexadecimal, 16).to_bytes(4, sys.byteorder))

    routes = (line.split() for line in _ROUTING_TABLE_PATH.read_text().splitlines()[1:])
    return [
        IPv4Network(f"{parse_address(destination)}/{parse_address(mask)}")
        for _, destination, gateway, _, _, _, _, mask, *_ in routes
        if not int(gateway, 16) and int(mask, 16)
    ]
