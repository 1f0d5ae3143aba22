"""The server's configuration."""

import math
import signal
from collections.abc import Sequence
from dataclasses import dataclass

from abduce.schema.limits import BATCH_TIME_FACTOR, TIME_LIMIT_SECONDS
from abduce.service.http.networks import Network

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)  # both start a graceful shutdown


@dataclass(frozen=True)
class ServerSettings:
    """The options of `abduce serve`, apart from the graph and the address. Times are in seconds."""

    api_key: str = ""
    allow_anonymous: bool = False
    allowed_hosts: Sequence[str] = ()
    time_limit: float = TIME_LIMIT_SECONDS
    allowed_networks: Sequence[Network] = ()
    writable: bool = False
    worker_count: int = 1

    @property
    def batch_time_limit(self) -> float:
        """The time limit of a batch or an update."""
        return BATCH_TIME_FACTOR * self.time_limit

    @property
    def shutdown_timeout(self) -> int:
        """The time allowed for a graceful shutdown: enough for a batch to be uploaded, wait in the queue and run."""
        return math.ceil(2 * self.batch_time_limit + self.time_limit)

    @property
    def allows_remote_access(self) -> bool:
        """Whether the server may listen on an address other than loopback."""
        return bool(self.api_key) or self.allow_anonymous
