"""The commands that create, update and export graph directories."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from abduce.errors import UserError
from abduce.service.cli import ingest_options
from abduce.service.cli.common_options import Directory, Force, Seed, create_repeatable_option, open_store
from abduce.service.cli.terminal import log_message

if TYPE_CHECKING:
    from abduce.graphstore.files.ingest import IngestResult

OutputDirectory = Annotated[Path, typer.Option("--out", metavar="DIR", help="The graph directory to create.")]


def ingest_graph(
    input_paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE", help="CSV, TSV, Parquet, SQLite, a workbook, RDF, OBO or GMT; or a directory of tables."
        ),
    ],
    output_directory: OutputDirectory,
    valid: Annotated[Path | None, typer.Option(help="A file of facts to use as the valid split.")] = None,
    test: Annotated[Path | None, typer.Option(help="A file of facts to use as the test split.")] = None,
    seed: Seed = 0,
    labels: ingest_options.Labels = None,
    relation_labels: ingest_options.RelationLabels = None,
    relation_types: Annotated[Path | None, typer.Option(help="A table of relation ids and types.")] = None,
    hierarchy: ingest_options.Hierarchy = None,
    types: ingest_options.Types = None,
    table: ingest_options.Table = None,
    keys: ingest_options.PrimaryKeys = None,
    links: ingest_options.ForeignKeys = None,
    names: ingest_options.NameColumns = None,
    decimal: ingest_options.Decimal = None,
    day_first: ingest_options.DayFirst = None,
    missing: ingest_options.Missing = None,
    known_only: Annotated[
        bool,
        typer.Option("--known-only", help="Drop facts with a name that is not in the first FILE, as the paper does."),
    ] = False,
    columns: ingest_options.Columns = "",
    relation: ingest_options.Relation = None,
    label_columns: ingest_options.LabelColumns = "",
    header: ingest_options.Header = None,
    skip_lines: ingest_options.SkipLines = 0,
    format: ingest_options.FileFormat = None,
    delimiter: ingest_options.Delimiter = None,
    quoting: ingest_options.QuotingOption = "auto",
    encoding: ingest_options.Encoding = "utf-8",
    language: ingest_options.Language = "en",
    force: Force = False,
) -> None:
    """Build a graph directory from a database, tables, or files of facts.

    The facts are merged and randomly split 8:1:1. With --valid or --test, they are all in the train split instead.
    """
    # The other parameters are passed on by name, so they must keep the names of the options of `abduce.ingest`.
    options = {name: value for name, value in locals().items() if name not in ("input_paths", "output_directory")}
    from abduce.graphstore.files.ingest import ingest_sources

    _print_ingest_result(ingest_sources(input_paths, output_directory, **options), output_directory)


def update_graph(
    directory: Directory,
    add: Annotated[
        list[Path] | None,
        create_repeatable_option("--add", metavar="FILE", description="Facts to add, in any format of `ingest`."),
    ] = None,
    remove: Annotated[
        list[Path] | None,
        create_repeatable_option("--remove", metavar="FILE", description="Facts to remove, unless also added."),
    ] = None,
    labels: ingest_options.Labels = None,
    relation_labels: ingest_options.RelationLabels = None,
    hierarchy: ingest_options.Hierarchy = None,
    types: ingest_options.Types = None,
    table: ingest_options.Table = None,
    keys: ingest_options.PrimaryKeys = None,
    links: ingest_options.ForeignKeys = None,
    names: ingest_options.NameColumns = None,
    decimal: ingest_options.Decimal = None,
    day_first: ingest_options.DayFirst = None,
    missing: ingest_options.Missing = None,
    columns: ingest_options.Columns = "",
    relation: ingest_options.Relation = None,
    label_columns: ingest_options.LabelColumns = "",
    header: ingest_options.Header = None,
    skip_lines: ingest_options.SkipLines = 0,
    format: ingest_options.FileFormat = None,
    delimiter: ingest_options.Delimiter = None,
    quoting: ingest_options.QuotingOption = "auto",
    encoding: ingest_options.Encoding = "utf-8",
    language: ingest_options.Language = "en",
) -> None:
    """Add and remove facts atomically.

    Running servers load the new version, and trained models remain usable.
    """
    # The other parameters are passed on by name, so they must keep the names of the options of `LocalGraph.update`.
    options = {name: value for name, value in locals().items() if name not in ("directory", "add", "remove")}
    if not (add or remove or labels or relation_labels):
        raise UserError("There is nothing to change. Pass --add, --remove, --labels or --relation-labels.")
    from abduce.local import updates

    store = open_store(directory)
    reply = updates.update_graph(
        directory, add, remove, options, lambda: store if store.is_current() else open_store(directory)
    )
    for note in reply.notes:
        log_message(note)
    fact_count = sum(reply.facts.model_dump().values())
    changes = f"added {reply.added:,} and removed {reply.removed:,}"
    print(f"{directory}: {changes}; facts {fact_count:,}; version {reply.version}")


def download_graph(
    name: Annotated[
        Literal["fb15k-237", "wn18rr", "dbpedia50"],
        typer.Argument(metavar="NAME", case_sensitive=False, help="fb15k-237, wn18rr or dbpedia50."),
    ],
    output_directory: OutputDirectory,
    source: Annotated[
        str | None,
        typer.Option(help="A mirror of GitHub's raw files, or a directory with train, valid and test .tsv[.gz]."),
    ] = None,
    seed: Seed = 0,
    labels: ingest_options.Labels = None,
    force: Force = False,
) -> None:
    """Download one of the paper's graphs, and build it by the paper's protocol."""
    from abduce.graphstore.files.download import GITHUB_RAW_URL, download_dataset

    result = download_dataset(
        name, output_directory, log_message, origin=source or GITHUB_RAW_URL, seed=seed, labels=labels, replace=force
    )
    _print_ingest_result(result, output_directory)


def export_graph(
    directory: Directory,
    output_directory: Annotated[Path, typer.Option("--out", metavar="DIR", help="The directory to create.")],
    force: Force = False,
) -> None:
    """Write the facts, splits, labels and types as TSV files that `ingest` can read."""
    from abduce.graphstore.files import export

    with open_store(directory) as store:
        export.export_graph(store.graph_data, output_directory, replace=force)
    print(f"{output_directory}: {', '.join(export.EXPORTED_FILES)}")


def build_demo() -> None:
    """Build the demo's graph directory, and print its path."""
    from abduce.graphstore.demo import ensure_demo_directory

    print(ensure_demo_directory())


def _print_ingest_result(result: "IngestResult", output_directory: Path) -> None:
    """Print the source summaries and notes of `result` to standard error, and its manifest to standard output."""
    for line in (*result.source_summaries, *result.notes):
        log_message(line)
    print(f"{output_directory}: {result.manifest}")
