"""The `abduce` command. Each subcommand imports its heavy dependencies lazily, so that `--help` is fast."""

import atexit
import gc
import io
import sys
from collections.abc import Callable

import typer

from abduce.errors import AbduceError, ServiceError
from abduce.option_names import set_option_style
from abduce.schema.display import escape_control_characters
from abduce.service.cli import batch, complete, explain, graphs, serve, train

# The public name of each subcommand, in the order of `--help`.
_COMMANDS: dict[str, Callable[..., None]] = {
    "serve": serve.serve_graph,
    "explain": explain.explain_entities,
    "batch": batch.send_batch,
    "ingest": graphs.ingest_graph,
    "update": graphs.update_graph,
    "download": graphs.download_graph,
    "export": graphs.export_graph,
    "demo": graphs.build_demo,
    "sample": train.sample_pairs,
    "train": train.train_models,
    "evaluate": train.evaluate_strategy,
    "check-device": train.check_device,
    "complete": complete.complete_graph,
    "embed": complete.train_embedding,
    "evaluate-answers": complete.evaluate_answers,
}

app = typer.Typer(
    help="Find the logical hypotheses that explain a set of entities in a knowledge graph.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name, function in _COMMANDS.items():
    app.command(name)(function)


def main() -> None:
    """Run the command line. An expected error prints one paragraph, without a traceback, and exits with status 1."""
    set_option_style("cli")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # escape characters that the terminal cannot encode
    atexit.register(gc.freeze)  # saves 0.1 s of garbage collection at exit
    try:
        app()
    except AbduceError as error:
        message = error.problem.detail if isinstance(error, ServiceError) else str(error)
        sys.exit(f"Error: {escape_control_characters(message)}")
    except OSError as error:
        sys.exit(f"Error: {error.strerror or error}" + (f": {error.filename}" if error.filename else ""))
