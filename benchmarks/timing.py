"""Wall-clock timing of calls and subprocesses."""

import subprocess
import time
from collections.abc import Callable
from pathlib import Path


def time_call(function: Callable[[], object]) -> float:
    """Call `function` and return the elapsed seconds."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def time_command(*command: str | Path) -> float:
    """Run `command` with its output captured and return the elapsed seconds. Raise if it fails."""
    return time_call(lambda: subprocess.run(command, check=True, capture_output=True))
