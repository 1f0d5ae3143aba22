"""The `serve` command."""

import os
from pathlib import Path
from typing import Annotated

import typer

from abduce import open_graph
from abduce.schema.limits import BATCH_TIME_FACTOR, TIME_LIMIT_SECONDS
from abduce.service.cli.common_options import check_timeout, limit_openmp_threads


def serve_graph(
    directory: Annotated[
        Path | None, typer.Argument(metavar="DIR", envvar="ABDUCE_GRAPH", help="Graph directory. Default: the demo.")
    ] = None,
    host: Annotated[
        str, typer.Option(help="Address to listen on. A non-loopback address requires ABDUCE_API_KEY.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="Port to listen on. 0 selects a free port.")] = 8000,
    allow_anonymous: Annotated[
        bool,
        typer.Option(
            "--allow-anonymous", envvar="ABDUCE_ALLOW_ANONYMOUS", help="Serve any address without an API key."
        ),
    ] = False,
    allowed_hosts: Annotated[
        list[str] | None,
        typer.Option("--allowed-host", envvar="ABDUCE_ALLOWED_HOSTS", help="Host header to accept without an API key."),
    ] = None,
    time_limit: Annotated[
        float,
        typer.Option(
            envvar="ABDUCE_TIME_LIMIT",
            help=f"Time limit of a request, in seconds. A batch has {BATCH_TIME_FACTOR} times as long.",
        ),
    ] = TIME_LIMIT_SECONDS,
    allowed_networks: Annotated[
        list[str] | None,
        typer.Option(
            "--allowed-network",
            envvar="ABDUCE_ALLOWED_NETWORKS",
            help="Without an API key, accept only clients in these networks.",
        ),
    ] = None,
    writable: Annotated[
        bool, typer.Option("--writable", envvar="ABDUCE_WRITABLE", help="Allow POST /v1/facts to change the graph.")
    ] = False,
    worker_count: Annotated[
        int,
        typer.Option(
            "--workers", min=1, max=256, envvar="ABDUCE_WORKERS", help="Number of processes. Each uses about one core."
        ),
    ] = 1,
) -> None:
    """Serve a graph over HTTP."""
    limit_openmp_threads(override=worker_count > 1)  # OpenMP's threads do not survive a fork
    from abduce.service.http import server
    from abduce.service.http.networks import parse_networks
    from abduce.service.http.settings import ServerSettings

    check_timeout("--time-limit", time_limit)
    settings = ServerSettings(
        api_key=os.environ.get("ABDUCE_API_KEY", "").strip(),
        allow_anonymous=allow_anonymous,
        allowed_hosts=allowed_hosts or (),
        time_limit=time_limit,
        allowed_networks=parse_networks(allowed_networks or ()),
        writable=writable,
        worker_count=worker_count,
    )
    with open_graph(directory) as graph:
        server.serve(graph, host, port, settings)
