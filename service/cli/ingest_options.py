"""Options of `ingest` and `update` that control how input files are read."""

from pathlib import Path
from typing import Annotated, Literal, get_args

import typer

from abduce.graphstore.files.options import Format, Quoting
from abduce.service.cli.common_options import create_repeatable_option

Labels = Annotated[Path | None, typer.Option("--labels", help="A table of entity ids and labels.")]
RelationLabels = Annotated[Path | None, typer.Option("--relation-labels", help="A table of relation ids and labels.")]
Hierarchy = Annotated[
    list[str] | None,
    create_repeatable_option("--hierarchy", metavar="RELATION", description="A relation from child to parent."),
]
Types = Annotated[
    list[str] | None,
    create_repeatable_option(
        "--type",
        metavar="NAME=TYPE",
        description="Read a column or relation as number, date, text or list; or skip a column.",
    ),
]
Table = Annotated[
    bool | None, typer.Option("--table/--triples", help="Whether each row is an entity or a fact.", show_default=False)
]
PrimaryKeys = Annotated[
    list[str] | None, create_repeatable_option("--key", metavar="TABLE=COLUMN", description="A table's primary key.")
]
ForeignKeys = Annotated[
    list[str] | None,
    create_repeatable_option(
        "--link", metavar="TABLE.COLUMN=TABLE", description="A foreign key. Omit the second table to disable one."
    ),
]
NameColumns = Annotated[
    list[str] | None,
    create_repeatable_option("--name", metavar="TABLE=COLUMN", description="The column that labels a table's rows."),
]
Decimal = Annotated[Literal[".", ","] | None, typer.Option("--decimal", help="Decimal separator.")]
DayFirst = Annotated[
    bool | None,
    typer.Option("--day-first/--month-first", help="Field order in dates such as 03/04/2024.", show_default=False),
]
Missing = Annotated[
    list[str] | None,
    create_repeatable_option("--missing", metavar="TEXT", description="A cell that means no value, such as -9999."),
]
Columns = Annotated[
    str, typer.Option("--columns", metavar="HEAD,RELATION,TAIL", help="Columns of a fact, by name or 1-based index.")
]
Relation = Annotated[
    str | None,
    typer.Option("--relation", metavar="NAME", help="Relation of every row, for files with only a head and a tail."),
]
LabelColumns = Annotated[
    str, typer.Option("--label-columns", metavar="ID,LABEL", help="Columns of the label files, as for --columns.")
]
Header = Annotated[
    bool | None, typer.Option("--header/--no-header", help="Whether there is a header row.", show_default=False)
]
SkipLines = Annotated[
    int, typer.Option("--skip-lines", min=0, max=1 << 31, help="Number of leading lines to skip in each file of facts.")
]
FileFormat = Annotated[
    Format | None,
    typer.Option(
        "--format", metavar="NAME", help=f"File format: {', '.join(get_args(Format))}. Default: from the file name."
    ),
]
Delimiter = Annotated[str | None, typer.Option("--delimiter", help="Field delimiter: one character, tab or space.")]
QuotingOption = Annotated[Quoting, typer.Option("--quoting", help="Whether fields are enclosed in quotes.")]
Encoding = Annotated[str, typer.Option("--encoding", help="Encoding of the input files, such as cp1252 or utf-16.")]
Language = Annotated[str, typer.Option("--language", help="Preferred language of labels.")]
