"""The kernel cache. The failure cases depend on numba's private `Dispatcher._cache`, and fail if it changes."""

import os
import subprocess
import sys

import numba
import pytest

from abduce.graphstore.engine.jit import jit

KERNEL_SOURCE = """
from abduce.graphstore.engine.jit import jit

@jit
def double(number):
    return 2 * number

print(double(21), sum(double.stats.cache_hits.values()))
"""
CACHE_MISS, CACHE_HIT = ["42", "0"], ["42", "1"]

# Permission bits do not stop root, so this fails the probe with which numba tests that a directory is writable.
FAIL_WRITE_PROBE = """
import tempfile

def deny(*arguments, **keywords):
    raise PermissionError

tempfile.TemporaryFile = deny
"""


def run_kernel(directory, prelude="", **environment):
    (directory / "kernel.py").write_text(KERNEL_SOURCE)
    command = [sys.executable, "-B", "-c", f"{prelude}\nimport kernel"]
    process = subprocess.run(command, cwd=directory, env=os.environ | environment, capture_output=True, text=True)
    assert not process.stderr
    return process.stdout.split()


def test_kernel_runs_without_a_usable_cache_directory(tmp_path):
    (tmp_path / "__pycache__").write_text("a file here prevents even root from creating the directory")
    unusable = str(tmp_path / "__pycache__/subdirectory")
    assert run_kernel(tmp_path, NUMBA_CACHE_DIR=unusable, HOME=unusable, XDG_CACHE_HOME=unusable) == CACHE_MISS


def test_kernel_runs_when_the_cache_write_fails(tmp_path):
    assert run_kernel(tmp_path, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))") == CACHE_MISS


@pytest.mark.parametrize("extension", ["nbi", "nbc"])
def test_truncated_cache_file_is_a_cache_miss(tmp_path, extension):
    cache_directory = str(tmp_path / "cache")
    assert [run_kernel(tmp_path, NUMBA_CACHE_DIR=cache_directory) for _ in range(2)] == [CACHE_MISS, CACHE_HIT]
    [path] = tmp_path.rglob(f"*.{extension}")
    path.write_bytes(path.read_bytes()[:40])
    assert run_kernel(tmp_path, NUMBA_CACHE_DIR=cache_directory) == CACHE_MISS


def test_read_only_cache_directory_is_used(tmp_path):
    cache_directory = str(tmp_path / "cache")
    assert run_kernel(tmp_path, NUMBA_CACHE_DIR=cache_directory) == CACHE_MISS
    assert run_kernel(tmp_path, FAIL_WRITE_PROBE, NUMBA_CACHE_DIR=cache_directory) == CACHE_HIT
    # The control: numba's own locator skips the directory.
    environment = {"NUMBA_CACHE_DIR": cache_directory, "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    assert run_kernel(tmp_path, FAIL_WRITE_PROBE, **environment) == CACHE_MISS


def test_kernel_is_a_python_function_when_jit_is_disabled(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    assert jit(lambda number: 2 * number)(21) == 42


def test_process_wide_locator_setting_is_restored(monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "")
    jit(lambda number: number)
    assert numba.config.CACHE_LOCATOR_CLASSES == ""
