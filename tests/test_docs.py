"""Runs the code blocks of each documentation page in order, in an empty working directory for each page."""

import doctest
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import typer

from abduce.service.cli import app
from tests.conftest import ABDUCE_EXECUTABLE

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
DOCTEST_FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
parametrize_by_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def extract_code_blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text().replace("\\\n", ""), re.DOTALL | re.MULTILINE)


def run_console_block(text, environment):
    path = f"{Path(ABDUCE_EXECUTABLE).parent}:{environment['PATH']}"
    for example in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
        command, _, expected = example.partition("\n")
        if command.startswith("curl") and not shutil.which("curl"):
            pytest.skip("This page's example needs curl.")
        result = subprocess.run(
            ["bash", "-c", command], capture_output=True, text=True, env=environment | {"PATH": path}, timeout=300
        )
        assert result.returncode == 0, f"{command}\n{result.stderr}"
        is_match = not expected or doctest.OutputChecker().check_output(expected, result.stdout, DOCTEST_FLAGS)
        assert is_match, f"{command}\n{result.stdout}"


def check_command_options(text):
    for line in re.findall(r"^abduce (.*)", text, re.MULTILINE):
        name, *arguments = shlex.split(line, comments=True)
        typer.main.get_command(app).commands[name].make_context(name, arguments)


@parametrize_by_page
def test_examples_run_and_print_the_documented_output(page, demo_client, environment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "XDG_CACHE_HOME", "ABDUCE_API_KEY"):
        monkeypatch.setenv(variable, environment[variable])
    namespace = {}
    assert extract_code_blocks(page)
    for language, text in extract_code_blocks(page):
        text = text.replace("http://127.0.0.1:8000", str(demo_client.base_url).rstrip("/"))
        if language == "console":
            run_console_block(text, environment)
        elif language == "sh":
            check_command_options(text)
        elif language == "python":
            exec(text, namespace)
        elif language == "pycon":
            text = text.replace("\n\n", "\n<BLANKLINE>\n")
            session = doctest.DocTestParser().get_doctest(text, namespace, page.name, str(page), 0)
            assert not doctest.DocTestRunner(optionflags=DOCTEST_FLAGS).run(session, clear_globs=False).failed
            namespace = session.globs


@parametrize_by_page
def test_relative_links_and_anchors_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert anchor in slugs, anchor
