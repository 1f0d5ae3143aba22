"""Send chunks of lines concurrently and write their results in order, so that an interrupted run can resume."""

import asyncio
import fcntl
import json
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from abduce import AsyncClient, FailedItem, ServiceError
from abduce.errors import GraphChangedError, LockedError, OutputExistsError, UserError
from abduce.service.batch.lines import VERSION_FIELD, InputLine, parse_lines
from abduce.service.batch.sources import iter_json_lines
from abduce.service.batch.summary import BatchSummary

Outcome = dict[str, Any]  # {"result": ...} or {"error": ...}
OutcomeCallback = Callable[[InputLine, Outcome], None]

_RESTART_HINT = "Pass a new file as --out, or pass --force to overwrite it."
_CHUNK_REJECTED_STATUSES = (413, 422)  # the whole chunk is too large, or exceeds the time limit


@dataclass(frozen=True)
class BatchJob:
    """The options of `abduce batch` that describe its files and chunks."""

    input_path: Path
    output_path: Path
    defaults: Mapping[str, Any]  # request fields for lines that do not set them
    chunk_size: int
    concurrency: int
    overwrite: bool
    encoding: str = "utf-8"


def count_lines(input_path: Path, encoding: str) -> int | None:
    """Count the requests in `input_path`. Return None for a pipe, which can be read only once."""
    if input_path.exists() and not input_path.is_file():
        return None
    return sum(1 for line in iter_json_lines(input_path, encoding) if line.strip())


async def run_job(
    job: BatchJob, create_client: Callable[..., AsyncClient], advance_progress: Callable[[], None]
) -> BatchSummary:
    """Send the lines of `job` that its output lacks, all to one graph version, and summarize the whole output."""
    output_path = job.output_path
    if output_path.exists() and (not output_path.is_file() or output_path.samefile(job.input_path)):
        raise UserError(f"--out {output_path} is the input, or is not a regular file. Pass another file.")
    summary = BatchSummary()

    def record_outcome(line: InputLine, outcome: Outcome) -> None:
        summary.add_outcome(line, outcome)
        advance_progress()

    async with create_client() as client:
        version = (await client.graph()).version  # a wrong URL or API key fails here, before the output is modified
    async with create_client(version=version) as client:
        output_path.parent.mkdir(parents=True, exist_ok=True)
        with output_path.open("a+b") as output:
            try:
                fcntl.flock(output, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise LockedError(f"Another `abduce batch` is writing {output_path}.") from error
            if job.overwrite:
                output.truncate(0)
            lines = parse_lines(iter_json_lines(job.input_path, job.encoding), job.defaults)
            remaining_lines = _skip_completed_lines(lines, output, job, version, record_outcome)
            await _process_lines(remaining_lines, job, version, client, output, record_outcome)
    return summary


def _skip_completed_lines(
    lines: Iterator[InputLine], output: IO[bytes], job: BatchJob, version: str, record_outcome: OutcomeCallback
) -> Iterator[InputLine]:
    """Check that `output` matches the start of `lines` and the graph's `version`, and return the remaining lines.

    An incomplete last line, as a killed run leaves, is truncated and sent again.
    """
    output.seek(0)
    completed_bytes = 0
    for line_number, output_line in enumerate(output, 1):
        line = next(lines, None)
        try:
            if line is None or not (
                output_line.startswith(line.output_prefix) or line.output_prefix.startswith(output_line)
            ):
                raise ValueError
            if not output_line.endswith(b"\n"):
                output.truncate(completed_bytes)
                return chain([line], lines)
            outcome = json.loads(output_line)
            if (output_version := outcome.get(VERSION_FIELD)) != version:
                raise GraphChangedError(
                    f"{job.output_path} has results from another version of the graph "
                    f"({output_version or 'not recorded'}), and the server's is {version}. {_RESTART_HINT}"
                )
            record_outcome(line, outcome)
        except (ValueError, KeyError, TypeError) as error:
            raise OutputExistsError(
                f"{job.output_path} already exists, and its line {line_number:,} does not match {job.input_path} "
                f"with these options. {_RESTART_HINT}"
            ) from error
        completed_bytes += len(output_line)
    return lines


async def _process_lines(
    lines: Iterator[InputLine],
    job: BatchJob,
    version: str,
    client: AsyncClient,
    output: IO[bytes],
    record_outcome: OutcomeCallback,
) -> None:
    """Send `lines` with up to `job.concurrency` chunks in flight, and append the outcomes to `output` in order."""
    in_flight: deque[tuple[list[InputLine], asyncio.Task[list[Outcome]]]] = deque()
    try:
        while True:
            while len(in_flight) < job.concurrency and (chunk := list(islice(lines, job.chunk_size))):
                in_flight.append((chunk, asyncio.create_task(_fetch_outcomes(chunk, client))))
            if not in_flight:
                return
            chunk, task = in_flight.popleft()
            for line, outcome in zip(chunk, await task, strict=True):
                output.write(line.format_output(outcome | {VERSION_FIELD: version}))
                record_outcome(line, outcome)
            output.flush()
    finally:
        for _, task in in_flight:
            task.cancel()
        await asyncio.gather(*(task for _, task in in_flight), return_exceptions=True)


async def _fetch_outcomes(chunk: Sequence[InputLine], client: AsyncClient) -> list[Outcome]:
    """Return the outcome of each line in `chunk`. Valid lines are sent in one batch per type of request."""
    outcomes = {line.number: {"error": line.problem.model_dump()} for line in chunk if line.problem}
    for is_score_request in (True, False):
        if batch := [line for line in chunk if not line.problem and line.is_score_request == is_score_request]:
            outcomes.update(zip((line.number for line in batch), await _send_batch(batch, client), strict=True))
    return [outcomes[line.number] for line in chunk]


async def _send_batch(lines: Sequence[InputLine], client: AsyncClient) -> list[Outcome]:
    """Send `lines`, which have one type of request. If the batch is rejected, bisect it to isolate the cause."""
    items = [line.request for line in lines]
    try:
        reply = await (client.score_batch(items) if lines[0].is_score_request else client.hypotheses_batch(items))
    except ServiceError as error:
        if error.problem.status == HTTPStatus.PRECONDITION_FAILED:
            raise GraphChangedError(
                f"{error.problem.detail} An output file cannot mix two versions. {_RESTART_HINT}"
            ) from error
        if error.problem.status not in _CHUNK_REJECTED_STATUSES:
            raise
        if len(lines) == 1:
            return [{"error": error.problem.model_dump()}]
        middle = len(lines) // 2
        return await _send_batch(lines[:middle], client) + await _send_batch(lines[middle:], client)
    return [
        result.model_dump() if isinstance(result, FailedItem) else {"result": result.model_dump()}
        for result in reply.results
    ]
