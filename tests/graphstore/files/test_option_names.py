"""Messages name options as the caller spells them, and their hints work when pasted into the call."""

import ast
import contextvars
import inspect
import re
import shlex
from pathlib import Path

import pytest
import typer

import abduce
from abduce import graphstore
from abduce.errors import OutputExistsError, UserError
from abduce.graphstore.files.column_roles import FACTS, LABELS, PAIRS
from abduce.graphstore.files.ingest import ingest_sources
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.statements import Statements
from abduce.option_names import format_option, set_option_style
from abduce.service.cli import app
from tests.support import read_stored_facts

COMMAND = typer.main.get_command(app)
SOURCE_FILES = sorted(Path(graphstore.__file__).parent.rglob("*.py"))
RING = "".join(f"n{n}\tn{(n + 5) % 12}\n" for n in range(12))
MOVIES = "".join(f"Film {n}\t{1990 + n}\t{['Drama', 'Comedy'][n % 2]}\n" for n in range(12))


def call_in_cli_style(function, *arguments, **keywords):
    context = contextvars.copy_context()
    context.run(set_option_style, "cli")
    return context.run(function, *arguments, **keywords)


def run_command(*arguments):
    call_in_cli_style(COMMAND.main, list(arguments), standalone_mode=False)


@pytest.fixture(params=["python", "cli"])
def style(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return request.param


@pytest.fixture
def run_ingest(style, capsys):
    """Ingest f.tsv into g, with `options` as source text in the current style, and return the notes."""

    def run(options=""):
        if style == "cli":
            run_command("ingest", "f.tsv", "--out", "g", *shlex.split(options))
            return "".join(capsys.readouterr())
        with eval(f"abduce.ingest('f.tsv', 'g', {options})") as graph:
            return "\n".join(graph.notes)

    return run


@pytest.mark.parametrize(
    ("keyword", "value", "python", "cli"),
    [
        ("skip_lines", None, "`skip_lines`", "--skip-lines"),
        ("skip_lines", 0, "skip_lines=0", "--skip-lines 0"),
        ("skip_lines", 1, "skip_lines=1", "--skip-lines 1"),
        ("force", True, "force=True", "--force"),
        ("header", False, "header=False", "--no-header"),
        ("columns", [1, 3, 2], "columns=[1, 3, 2]", "--columns 1,3,2"),
        ("relation", "lives in", "relation='lives in'", "--relation 'lives in'"),
        ("keys", {"a": "b", "c": "d"}, "keys={'a': 'b', 'c': 'd'}", "--key a=b --key c=d"),
    ],
)
def test_option_is_a_keyword_by_default_and_a_flag_in_cli_style(keyword, value, python, cli):
    assert call_in_cli_style(format_option, keyword, value) == cli
    assert format_option(keyword, value) == python


def collect_named_options():
    """Return the keyword, and the value if it is a boolean, of each option that a graphstore message can name."""
    options = {(layout.option, None) for layout in (FACTS, PAIRS, LABELS)}
    keyword_positions = {"format_option": 0, "from_keywords": 0, "named_table": 2, "named_columns": 2}
    for node in (node for path in SOURCE_FILES for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.Call) and (name := ast.unparse(node.func).split(".")[-1]) in keyword_positions:
            constants = [getattr(argument, "value", None) for argument in node.args[keyword_positions[name] :]]
            keyword, value, *_ = [*constants, None, None]
            if isinstance(keyword, str):
                options.add((keyword, value if isinstance(value, bool) else None))
    return options


def test_every_named_option_is_a_python_keyword_and_the_flag_of_the_same_parameter():
    with abduce.ingest([("a", "r", "b")]) as graph:
        functions = (ingest_sources, Statements.from_source, graph.update)
    keywords = {
        *ReadOptions.model_fields,
        *(name for function in functions for name in inspect.signature(function).parameters),
    }
    parameters = {
        parameter.name: parameter for name in ("ingest", "update") for parameter in COMMAND.commands[name].params
    }
    options = collect_named_options()
    assert len(options) > 20
    for keyword, value in options:
        flags = parameters[keyword].secondary_opts if value is False else parameters[keyword].opts
        assert keyword in keywords and call_in_cli_style(format_option, keyword, value) in flags


def test_no_message_contains_a_literal_flag():
    flags = set()
    for path in SOURCE_FILES:
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = [str(node.value) for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
        flags |= {(path.name, flag) for text in texts for flag in re.findall(r"--[a-z][a-z-]+", text)}
    # `download` has no Python interface, and the update command is only shown in the CLI style.
    assert flags == {("download.py", "--source"), ("ingest.py", "--add")}


@pytest.mark.parametrize(
    ("text", "python", "cli", "expected_fact"),
    [
        ("a\tr\tb\nhead\trelation\ttail\nc\tr\td\n", "skip_lines=1", "--skip-lines 1", ("c", "r", "d")),
        ("a\tr\tb\nhead\trelation\ttail\n", "header=False", "--no-header", ("head", "relation", "tail")),
        ("Person\tRelation\tThing\na\tr\tb\nb\tr\tc\n", "header=True", "--header", ("a", "r", "b")),
        (RING.replace("\n", "\tr\n"), "columns=[1, 3, 2]", "--columns 1,3,2", ("n0", "r", "n5")),
        (RING, "relation='NAME'", "--relation NAME", ("n0", "NAME", "n5")),
        (MOVIES, "table=False", "--triples", ("Film 0", "1990", "Drama")),
        (MOVIES, "table=True", "--table", ("f:Film 1", "row_of", "f")),
        ("a r b\nc r d\n", "delimiter='space'", "--delimiter space", ("a", "r", "b")),
        ('a\tnote\t"two\nlines"\n', "quoting='csv'", "--quoting csv", ("a", "note", "two lines")),
        ("<a:x> <a:r> <a:y> .\n", "format='turtle'", "--format turtle", ("a:x", "a:r", "a:y")),
    ],
    ids=range(10),
)
def test_option_from_an_error_fixes_the_error(style, run_ingest, text, python, cli, expected_fact):
    Path("f.tsv").write_text(text)
    option, other_spelling = (python, cli) if style == "python" else (cli, python)
    with pytest.raises(UserError) as caught:
        run_ingest()
    assert option in str(caught.value) and other_spelling not in str(caught.value)
    run_ingest(option)
    assert expected_fact in [fact[:3] for fact in read_stored_facts(Path("g"))]


@pytest.mark.parametrize(
    ("relation", "value", "python", "cli", "expected_type"),
    [
        ("agent", "007", "types={'agent': 'number'}", "--type agent=number", "number"),
        ("a --b c", "007", "types={'a --b c': 'number'}", "--type 'a --b c=number'", "number"),
        ("day", "03/04/2024", "day_first=False", "--month-first", "date"),
    ],
)
def test_option_from_a_note_sets_the_relation_type(style, run_ingest, relation, value, python, cli, expected_type):
    Path("f.tsv").write_text(f"x\t{relation}\t{value}\n")
    option, force = (python, ", force=True") if style == "python" else (cli, " --force")
    notes = run_ingest()
    assert f"{relation} was read as text" in notes and option in notes
    run_ingest(option + force)
    with abduce.open_graph("g") as graph:
        assert graph.relations().relations[0].type == expected_type


def test_both_hints_for_an_existing_graph_work(style, run_ingest):
    Path("f.tsv").write_text("a\tr\tb\n")
    Path("FILE").write_text("b\tr\tc\n")
    run_ingest()
    with pytest.raises(OutputExistsError) as caught:
        run_ingest()
    command, force = re.search(r"`(.+)`\. (\S+) would destroy", str(caught.value)).groups()
    if style == "python":
        eval(command)
    else:
        run_command(*shlex.split(command)[1:])
    assert len(read_stored_facts(Path("g"))) == 2
    run_ingest(force)
    assert len(read_stored_facts(Path("g"))) == 1


def test_invalid_value_is_reported_under_the_option_that_supplied_it(style, run_ingest):
    Path("f.tsv").write_text("a\tr\tb\n")
    Path("t.tsv").write_text("r\tmoney\n")
    cases = {
        "python": {"types={'r': 'money'}": "`types`", "relation_types='t.tsv'": "`relation_types`"},
        "cli": {"--type r=money": "--type", "--relation-types t.tsv": "--relation-types"},
    }
    for option, name in cases[style].items():
        with pytest.raises(UserError, match=rf"Invalid option {name}\. "):
            run_ingest(option)


def test_update_error_names_python_keywords():
    table = {"log": [{"level": "high", "count": 3}, {"level": "high", "count": 3}]}
    with abduce.ingest(table) as graph, pytest.raises(abduce.ServiceError, match=r"`remove`.* `add`"):
        graph.update({"log": [{"level": "low", "count": 1}]})


def test_executable_uses_the_cli_style(run_abduce, tmp_path):
    (tmp_path / "f.tsv").write_text("a\tr\tb\nhead\trelation\ttail\n")
    assert "Pass --skip-lines 1 to" in run_abduce("ingest", "f.tsv", "--out", "g", fails=True).stderr
