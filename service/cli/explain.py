"""The `explain` command, which explains or scores an observation without a server."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from abduce import Conclusion, HypothesesReply, ScoreReply, open_graph
from abduce.errors import UserError
from abduce.graphstore.files.name_lists import STANDARD_STREAM
from abduce.graphstore.store.atomic_write import create_file_atomically
from abduce.schema.hypothesis import Node
from abduce.schema.requests import Controls, Graph, Objective, OnUnknown, RowSelection
from abduce.service.cli.common_options import (
    AsJson,
    Force,
    StrategyOption,
    create_repeatable_option,
    drop_none_values,
    limit_openmp_threads,
)

_Names = list[str] | None


def _create_file_option(flag: str, description: str) -> Any:
    """Declare the option `flag`, which takes a file of entity names."""
    return typer.Option(flag, metavar="FILE", help=f"{description} One name per line; - reads standard input.")


def explain_entities(
    entities: Annotated[_Names, typer.Argument(metavar="[ENTITY]...", help="Entity ids or labels.")] = None,
    entities_path: Annotated[Path | None, _create_file_option("--from", "Additional entities to explain.")] = None,
    population_path: Annotated[
        Path | None, _create_file_option("--among", "The population that the entities come from. Default: inferred.")
    ] = None,
    population_hypothesis: Annotated[
        str | None, typer.Option("--among-those", metavar="TEXT", help="The population, as a hypothesis.")
    ] = None,
    negatives_path: Annotated[
        Path | None, _create_file_option("--negatives", "Entities that are known not to be in the observation.")
    ] = None,
    encoding: Annotated[str, typer.Option(help="Encoding of the input files, such as cp1252 or utf-16.")] = "utf-8",
    objective: Annotated[
        Objective | None, typer.Option(help="Ranking objective. Default: support with --graph all, otherwise fit.")
    ] = None,
    graph_directory: Annotated[
        Path | None, typer.Option("--graph-dir", metavar="DIR", help="Graph directory. Default: the demo.")
    ] = None,
    top_k: Annotated[int | None, typer.Option(help="Maximum number of hypotheses to show. Default: 5.")] = None,
    strategy: StrategyOption = "auto",
    graph: Annotated[Graph, typer.Option(help="Which splits' facts to use.")] = "all",
    on_unknown: Annotated[OnUnknown, typer.Option(help="How to handle a name that is not in the graph.")] = "error",
    counterexamples: Annotated[
        _Names,
        create_repeatable_option(
            "--counterexample", "--not", metavar="ENTITY", description="An entity that no conclusion may contain."
        ),
    ] = None,
    patterns: Annotated[
        _Names, create_repeatable_option("--pattern", metavar="NAME", description="An allowed pattern, such as 2in.")
    ] = None,
    require_entities: Annotated[
        _Names, create_repeatable_option("--require-entity", metavar="ENTITY", description="An entity to use.")
    ] = None,
    require_relations: Annotated[
        _Names, create_repeatable_option("--require-relation", metavar="RELATION", description="A relation to use.")
    ] = None,
    forbid_entities: Annotated[
        _Names, create_repeatable_option("--forbid-entity", metavar="ENTITY", description="An entity not to use.")
    ] = None,
    forbid_relations: Annotated[
        _Names, create_repeatable_option("--forbid-relation", metavar="RELATION", description="A relation not to use.")
    ] = None,
    max_projections: Annotated[
        int | None, typer.Option(help="Maximum number of projections, 1 to 5. Default: 12 for support, 3 for fit.")
    ] = None,
    evidence: Annotated[bool, typer.Option("--evidence", help="Show the facts for each observed entity.")] = False,
    chance: Annotated[
        bool, typer.Option("--chance", help="Test the top hypothesis against random observations.")
    ] = False,
    chance_trials: Annotated[
        int | None, typer.Option(help="Number of random observations. Implies --chance. Default: 99.")
    ] = None,
    include_inferred: Annotated[
        bool, typer.Option("--include-inferred", help="Also use the facts inferred by `abduce complete`.")
    ] = False,
    hypothesis: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Score this hypothesis, such as 'borders(Spain)', instead of searching."),
    ] = None,
    reference: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A hypothesis to compute Smatch against.")
    ] = None,
    as_json: AsJson = False,
    csv_path: Annotated[
        Path | None,
        typer.Option("--csv", metavar="FILE", help="Write the top hypothesis's conclusion as CSV; - prints it."),
    ] = None,
    unlisted_only: Annotated[
        bool, typer.Option("--unlisted", help="With --csv, write only entities that are not in the observation.")
    ] = False,
    force: Force = False,
) -> None:
    """Explain a set of entities, without a server."""
    # Selects parameters by name, so those that are fields of `Controls` must keep the fields' names.
    controls = drop_none_values(**{name: value for name, value in locals().items() if name in Controls.model_fields})
    search_options = drop_none_values(
        top_k=top_k,
        objective=objective,
        strategy=None if strategy == "auto" else strategy,
        controls=controls or None,
        chance=chance or chance_trials is not None or None,
        chance_trials=chance_trials,
    )
    if hypothesis is not None and search_options:
        raise UserError(f"--hypothesis is scored without a search. Remove the options for {', '.join(search_options)}.")
    if sum(value is not None for value in (population_path, population_hypothesis, negatives_path)) > 1:
        raise UserError("--among, --among-those and --negatives each define the population. Pass only one of them.")
    name_list_paths = [entities_path, population_path, negatives_path]
    if name_list_paths.count(STANDARD_STREAM) > 1:
        raise UserError("Only one of --from, --among and --negatives can be - (standard input).")
    if not entities and not entities_path:
        raise UserError("Pass the entities to explain as arguments, or in a file with --from.")
    if unlisted_only and not csv_path:
        raise UserError("--unlisted requires --csv. Pass `--csv -` to print the entities.")
    graph_options = drop_none_values(graph=graph, include_inferred=include_inferred)
    limit_openmp_threads()
    from abduce.local.list_files import read_entity_list

    with open_graph(graph_directory) as local_graph:
        catalog = local_graph.get_current_handler().catalog
        file_entities, population, negatives = (
            read_entity_list(path, encoding, catalog) if path else None for path in name_list_paths
        )
        observation = _combine_entities(entities or [], file_entities or [])
        request_options = drop_none_values(
            on_unknown=on_unknown,
            evidence=evidence,
            population=population or population_hypothesis,
            negatives=negatives,
            counterexamples=counterexamples,
        )
        send_request = local_graph.hypotheses if hypothesis is None else partial(local_graph.score, hypothesis)
        reply = send_request(observation, reference=reference, **graph_options, **request_options, **search_options)
        if csv_path:
            excluded = filter(None, local_graph.resolve(observation).entities) if unlisted_only else ()
            compute_conclusion = partial(local_graph.conclusions, limit=None, exclude=excluded, **graph_options)
            _write_conclusion(reply, compute_conclusion, csv_path, force=force)
    print(
        reply.model_dump_json(indent=2) if as_json else reply, file=sys.stderr if csv_path == STANDARD_STREAM else None
    )


def _combine_entities(arguments: list[str], file_entities: list[str] | RowSelection) -> list[str] | RowSelection:
    """Return the names in `arguments` and `file_entities`. The file's column does not apply to `arguments`."""
    if isinstance(file_entities, list):
        return arguments + file_entities
    if not arguments:
        return file_entities
    return RowSelection(table=file_entities.table, values=arguments + (file_entities.values or []))


def _write_conclusion(
    reply: HypothesesReply | ScoreReply, compute_conclusion: Callable[[Node], Conclusion], path: Path, *, force: bool
) -> None:
    """Write the conclusion of the top hypothesis in `reply` as CSV to `path`, which may be standard output."""
    if isinstance(reply, HypothesesReply) and reply.reason:
        raise UserError(f"There is no conclusion for --csv to write. {reply.reason}")
    text = compute_conclusion((reply if isinstance(reply, ScoreReply) else reply.hypotheses[0]).hypothesis).to_csv()
    if path == STANDARD_STREAM:
        print(text, end="")
    else:
        with create_file_atomically(path, replace=force) as file:
            file.write("\ufeff" + text)  # Excel needs the byte order mark to detect UTF-8
