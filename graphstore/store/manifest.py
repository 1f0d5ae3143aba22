"""The file names in a graph directory, and the manifest that identifies it."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from abduce.errors import CorruptFileError, IncompatibleFileError, UserError
from abduce.graphstore.engine.splits import Split
from abduce.graphstore.store.atomic_write import recover_interrupted_writes
from abduce.graphstore.store.schema_mapping import SchemaMapping

FORMAT_VERSION = 4
MANIFEST_FILE = "manifest.json"
NEXT_MANIFEST_FILE = "manifest.next.json"  # written before the commit point, and renamed to MANIFEST_FILE after it
DATABASE_FILE = "graph.kuzu"
ROW_INDEX_FILE = "rows.arrays"
INDEX_DIRECTORY = "index"
UPDATE_DIRECTORY = ".update"
UPDATE_LOCK_FILE = ".update.lock"
EXAMPLES_FILE = "examples.json"
GENERATOR_DIRECTORY = "generator"
RANKER_DIRECTORY = "ranker"
COMPLETION_DIRECTORY = "completion"
EMBEDDING_DIRECTORY = "embedding"
MODEL_DIRECTORIES = (GENERATOR_DIRECTORY, RANKER_DIRECTORY, COMPLETION_DIRECTORY, EMBEDDING_DIRECTORY)

_MANIFEST_CHECKSUM_KEY = "manifest_checksum"


class Manifest(BaseModel):
    """The contents of `manifest.json`. Each alias is the stored key, which must not change."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    format_version: int = Field(alias="format_version")
    entity_count: int = Field(alias="entities")  # both counts exclude terms without facts
    relation_count: int = Field(alias="relations")
    fact_counts: dict[Split, int] = Field(alias="facts")
    split_seed: int | None = Field(alias="seed")  # of the random split; None if the user supplied the splits
    fingerprint: str = Field(alias="fingerprint")  # of the graph as it was ingested
    values_fingerprint: str | None = Field(default=None, alias="values_fingerprint")  # format 1 has no values
    is_rdf: bool = Field(default=False, alias="rdf")  # whether ids are RDF terms
    # Since format 3:
    database_checksum: str = Field(default="", alias="checksum")
    database_id: str = Field(default="", alias="edition")  # names the index files of this database
    update_count: int = Field(default=0, alias="updates")
    revision: str = Field(default="", alias="revision")  # of the keys and the facts, once an update has changed them
    macro_relation_count: int = Field(default=0, alias="listed_relations")  # relations in the `relation_key` macro
    # Since format 4:
    schema_mapping: SchemaMapping = Field(default_factory=SchemaMapping, alias="schema_mapping")

    def __str__(self) -> str:
        splits = ", ".join(f"{count:,} {split}" for split, count in self.fact_counts.items())
        return f"entities {self.entity_count:,}; relations {self.relation_count:,}; facts {splits}"

    def to_bytes(self) -> bytes:
        """Serialize the manifest as JSON, with a checksum of its fields."""
        fields = self.model_dump(mode="json")
        return (
            json.dumps(fields | {_MANIFEST_CHECKSUM_KEY: _compute_fields_checksum(fields)}, indent=2) + "\n"
        ).encode()

    def write(self, directory: Path) -> None:
        """Write the manifest into `directory`. The write is not atomic."""
        (directory / MANIFEST_FILE).write_bytes(self.to_bytes())

    @classmethod
    def read(cls, directory: Path) -> "Manifest":
        """Read the manifest of `directory`, first restoring the directory if its replacement was interrupted."""
        if not directory.exists():
            recover_interrupted_writes(directory)
        if not (path := directory / MANIFEST_FILE).is_file():
            problem = f"it has no {MANIFEST_FILE}" if directory.exists() else "it does not exist"
            raise UserError(f"{directory} is not a graph directory: {problem}. Create one with `abduce ingest`.")
        return cls._parse(path)

    @classmethod
    def read_next(cls, directory: Path) -> "Manifest | None":
        """Read the manifest of an unfinished commit in `directory`, or return None if there is none."""
        try:
            return cls._parse(directory / NEXT_MANIFEST_FILE)
        except (FileNotFoundError, NotADirectoryError):
            return None

    @classmethod
    def _parse(cls, path: Path) -> "Manifest":
        """Read the manifest file at `path`, and verify its format version and checksum."""
        try:
            fields = json.loads(path.read_bytes())
            checksum, version = dict.pop(fields, _MANIFEST_CHECKSUM_KEY, None), fields["format_version"]
            if version > FORMAT_VERSION:
                raise IncompatibleFileError(
                    f"{path.parent} has format version {version}, but this version of abduce reads "
                    f"only up to {FORMAT_VERSION}. Upgrade abduce."
                )
            if (checksum or version > 2) and checksum != _compute_fields_checksum(fields):
                raise ValueError(f"{_MANIFEST_CHECKSUM_KEY} is {checksum!r}, which does not match the fields.")
            return cls.model_validate(fields, by_alias=True, by_name=False)
        except (ValueError, KeyError, TypeError) as error:
            raise CorruptFileError(
                f"{path} is corrupt, or was not written by abduce. Restore it, or ingest the graph again."
            ) from error


def _compute_fields_checksum(fields: Mapping[str, Any]) -> str:
    """Return a CRC-32 of `fields` that does not depend on their order or on the file's whitespace."""
    return f"{zlib.crc32(json.dumps(fields, sort_keys=True).encode()):08x}"


def compute_file_checksum(path: Path) -> str:
    """Return the CRC-32 of the file at `path`.

    It detects every error burst of up to 32 bits, and is several times faster than a cryptographic hash.
    """
    checksum = 0
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(1 << 20):
            checksum = zlib.crc32(chunk, checksum)
    return f"{checksum:08x}"
