"""The `batch` command."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from abduce import AsyncClient, ServiceError, UnreachableError
from abduce.client.http import DEFAULT_RETRIES, DEFAULT_TIMEOUT, DEFAULT_URL
from abduce.errors import UserError
from abduce.schema.limits import MAX_BATCH_ITEMS, MAX_TOP_K
from abduce.schema.requests import Graph, Objective, OnUnknown, Strategy
from abduce.service.cli.common_options import Force, check_timeout, drop_none_values
from abduce.service.cli.terminal import show_progress

_LINE_DEFAULT_HELP = "Default for lines that do not set this field."


def send_batch(
    input_path: Annotated[
        Path, typer.Argument(metavar="IN", help="JSON Lines with one request per line, GMT, or one name per line.")
    ],
    output_path: Annotated[
        Path, typer.Option("--out", metavar="FILE", help="Output file. An incomplete file is resumed.")
    ],
    url: Annotated[str, typer.Option(help="URL of the server. ABDUCE_API_KEY is sent to it.")] = DEFAULT_URL,
    top_k: Annotated[int | None, typer.Option(min=1, max=MAX_TOP_K, help=_LINE_DEFAULT_HELP)] = None,
    objective: Annotated[Objective | None, typer.Option(help=_LINE_DEFAULT_HELP)] = None,
    strategy: Annotated[Strategy | None, typer.Option(help=_LINE_DEFAULT_HELP)] = None,
    graph: Annotated[Graph | None, typer.Option(help=_LINE_DEFAULT_HELP)] = None,
    on_unknown: Annotated[OnUnknown | None, typer.Option(help=_LINE_DEFAULT_HELP)] = None,
    chunk_size: Annotated[
        int, typer.Option("--chunk", min=1, max=MAX_BATCH_ITEMS, help="Number of lines per request.")
    ] = 200,
    concurrency: Annotated[int, typer.Option(min=1, max=64, help="Maximum number of requests in flight.")] = 2,
    timeout: Annotated[float, typer.Option(help="Timeout of each request, in seconds.")] = DEFAULT_TIMEOUT,
    retries: Annotated[int, typer.Option(min=0, help="Maximum retries per request, with backoff.")] = DEFAULT_RETRIES,
    encoding: Annotated[str, typer.Option(help="Encoding of IN, such as cp1252 or utf-16.")] = "utf-8",
    force: Force = False,
) -> None:
    """Send a file of requests to a server.

    A line with a `hypothesis` is scored, and a line without one is explained.
    """
    import asyncio

    from abduce.service.batch.runner import BatchJob, count_lines, run_job

    check_timeout("--timeout", timeout)
    defaults = drop_none_values(top_k=top_k, objective=objective, strategy=strategy, graph=graph, on_unknown=on_unknown)
    job = BatchJob(input_path, output_path, defaults, chunk_size, concurrency, force, encoding)
    create_client = partial(AsyncClient, url, timeout=timeout, retries=retries)
    with show_progress("Lines done", count_lines(input_path, encoding)) as advance:
        try:
            summary = asyncio.run(run_job(job, create_client, advance))
        except (ServiceError, UnreachableError) as error:
            raise UserError(f"{error} To resume, run the command again without --force.") from error
    print(summary)
    if summary.error_count:
        raise UserError(
            f"Lines with an `error` in {output_path}: {summary.error_count:,}. The first is {summary.first_error}"
        )
