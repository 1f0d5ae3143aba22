"""The demo graph: the world's countries and large cities. CREDITS.md names its sources."""

import tempfile
from itertools import filterfalse
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from abduce.graphstore.store.atomic_write import write_atomically
from abduce.graphstore.store.manifest import DATABASE_FILE, EXAMPLES_FILE, GENERATOR_DIRECTORY, MANIFEST_FILE

FACTS_PATH = Path(__file__).with_name("facts.tsv")
LABELS_PATH = Path(__file__).with_name("labels.tsv")
EXAMPLES_PATH = Path(__file__).with_name(EXAMPLES_FILE)
GENERATOR_PATH = Path(__file__).with_name(GENERATOR_DIRECTORY)
# Change this when the facts or labels change, but not for new weights: users may have trained models in the directory.
CACHE_DIRECTORY_NAME = "demo-1-da617dc3"


def ensure_demo_directory() -> Path:
    """Return the demo's graph directory in the user's cache directory, building any entries that are missing."""
    checkpoints = sorted(GENERATOR_PATH.glob("*.safetensors"))
    directory = user_cache_path("abduce") / CACHE_DIRECTORY_NAME

    # Restore entries individually: a cache cleaner may delete only some, and the user may have trained models here.
    entries = [directory / name for name in (GENERATOR_DIRECTORY, EXAMPLES_FILE, DATABASE_FILE, MANIFEST_FILE)]
    if not all(entry.exists() for entry in entries):
        from abduce.graphstore.files.ingest import ingest_sources  # slow to import

        directory.mkdir(parents=True, exist_ok=True)
        with (
            FileLock(directory.with_name(".demo.lock")),
            tempfile.TemporaryDirectory(prefix=".demo.building-", dir=directory.parent) as temporary_directory,
        ):
            ingest_sources(FACTS_PATH, built_directory := Path(temporary_directory, "graph"), labels=LABELS_PATH)
            for bundled_path in (EXAMPLES_PATH, *checkpoints):
                write_atomically(
                    built_directory / bundled_path.relative_to(FACTS_PATH.parent), bundled_path.read_bytes()
                )
            # The database and the manifest must be from the same build.
            if not all(entry.exists() for entry in entries[-2:]):
                for entry in entries[-2:]:
                    entry.unlink(missing_ok=True)
            for entry in filterfalse(Path.exists, entries):
                (built_directory / entry.name).rename(entry)
    return directory
