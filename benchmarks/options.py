"""The command-line arguments and options that several benchmarks take."""

from pathlib import Path
from typing import Annotated

import typer

DataDirectory = Annotated[
    Path, typer.Argument(metavar="DATA", help="Has a subdirectory for each graph, with train, valid and test .tsv.gz.")
]
GraphName = Annotated[str, typer.Option("--name", help="The graph's subdirectory of DATA.")]
CopyCount = Annotated[int, typer.Option("--copies", help="The number of copies in the enlarged graph.")]
SeedCount = Annotated[int, typer.Option("--seeds", help="The number of repetitions, each with another seed.")]
