"""Downloads the paper's three datasets, verifies their checksums, and builds graphs by the paper's protocol."""

import hashlib
import io
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from abduce.errors import CorruptFileError, UserError
from abduce.graphstore.engine.splits import SPLITS
from abduce.graphstore.files.ingest import IngestResult, check_destination, ingest_sources
from abduce.graphstore.files.inputs import open_input
from abduce.proxies import create_http_client

GITHUB_RAW_URL = "https://raw.githubusercontent.com"
_MAX_DOWNLOAD_BYTES = 100 << 20
_CONVE = "TimDettmers/ConvE/f3c0eb286025410fa5b4c04696c918264163d0ca"
_KG_DATASETS = "ZhenfengLei/KGDatasets/3f8c12defd62c94cc512a693228906b019ff73b9"


@dataclass(frozen=True)
class Dataset:
    """A published dataset. `columns` has the 1-based columns of the head, relation and tail in its files."""

    credit: str
    checksums: dict[str, str]  # SHA-256 by path: one archive, or train, valid and test
    columns: tuple[str, str, str]
    tsv_checksums: tuple[str, str, str]  # SHA-256 of each split in a local directory: head, relation, tail, with LF


DATASETS = {
    "fb15k-237": Dataset(
        "FB15k-237 is by Toutanova and Chen (2015), from Freebase (CC BY).",
        {f"{_CONVE}/FB15k-237.tar.gz": "311df7930f842a02979eaa7a802484a6afe62303c07f915f1e6edbc30cbe05e8"},
        ("1", "2", "3"),
        (
            "61099230e4439f90885ca9767739e31e8e32f54736fa1c35952b27997bc7c08a",
            "749cbe9d923bac7b9354da5614ecfed2e0220256d442c3e04a6b303db1f273d9",
            "e2e35e8e6113de220140b6f44dc71a5207b0fc6872d575e874aefe13259b655b",
        ),
    ),
    "wn18rr": Dataset(
        "WN18RR is by Dettmers et al. (2018), from WordNet (the WordNet licence).",
        {f"{_CONVE}/WN18RR.tar.gz": "1eb9152f804c140d163462c0d49f65e5a0b30ab5fbb375c5e3353c11a6249060"},
        ("1", "2", "3"),
        (
            "038612e783c215ee5f3ca9fbfca27b8d0739be1028fe4ee7c174aecf0b83d5df",
            "453ce7202afa58094a04d2b1560ee2b02660f1c260b32ce6651c8ccedd1028ab",
            "0383bceaaa1096cf3c03ec021ed0048068e2355dbfc0239b292cefdac821cec5",
        ),
    ),
    "dbpedia50": Dataset(
        "DBpedia50 is by Shi and Weninger (2018), from DBpedia (CC BY-SA 3.0).",
        {
            f"{_KG_DATASETS}/DBpedia50/train.txt": "3d92c1de3621bc31b9eea37b0929d17fe4db41ab364c0b2182cceb8c66545699",
            f"{_KG_DATASETS}/DBpedia50/valid.txt": "f4b9d0cc5985146258cf4ebdbcd1575339003d43c35392a3f6f72e19e19bb97c",
            f"{_KG_DATASETS}/DBpedia50/test.txt": "aa3ad37e9cb0982190a7f71e1d7cc701e03a8ec6a11ed51d23729fb0eaee1a52",
        },
        ("1", "3", "2"),
        (
            "43ec28da21907107aab088b1d23bda318e1c8e4f450597f0b2948d348a0444a6",
            "52596c55556feef57b64e73028fc36f73c457fae58835c66034a50419efaa03d",
            "69a7d6303846bd09a63b9fa713f650d040cfca9cd9124fb8c413cd0eaba96d59",
        ),
    ),
}


def download_dataset(
    name: str,
    output_directory: Path,
    log: Callable[[str], None],
    *,
    origin: str = GITHUB_RAW_URL,
    seed: int = 0,
    labels: Path | None = None,
    replace: bool = False,
) -> IngestResult:
    """Download the dataset `name` and build its graph in `output_directory`, passing progress messages to `log`.

    `origin` is the base URL of GitHub's raw files or of a mirror, or a local directory.
    """
    dataset = DATASETS[name]
    check_destination(output_directory, replace=replace)
    log(dataset.credit)
    with tempfile.TemporaryDirectory() as temporary_directory:
        if origin.startswith(("http://", "https://")):
            files, columns = _fetch_splits(dataset, origin.rstrip("/"), Path(temporary_directory), log), dataset.columns
        else:
            directory = Path(origin, name) if Path(origin, name).is_dir() else Path(origin)
            files, columns = _verify_local_splits(dataset, directory), ("1", "2", "3")
            labels = labels or _find_tsv(directory, "labels")
        options: dict[str, Any] = {"delimiter": "tab", "quoting": "none", "header": False, "columns": columns}
        return ingest_sources(
            files, output_directory, seed=seed, labels=labels, known_only=True, force=replace, **options
        )


def _fetch_splits(dataset: Dataset, origin: str, directory: Path, log: Callable[[str], None]) -> list[Path]:
    """Download and verify the files of `dataset` from `origin`, and return the paths of its splits in `directory`."""
    files = [directory / f"{split}.txt" for split in SPLITS]
    for path, checksum in dataset.checksums.items():
        log(f"Fetching {origin}/{path}")
        content = _fetch_url(f"{origin}/{path}")
        _verify_checksum(content, checksum, f"{origin}/{path}")
        if path.endswith(".tar.gz"):
            with tarfile.open(fileobj=io.BytesIO(content)) as archive:
                archive.extractall(
                    directory, [member for member in archive if directory / member.name in files], filter="data"
                )
        else:
            (directory / Path(path).name).write_bytes(content)
    return files


def _fetch_url(url: str) -> bytes:
    """Return the response body of `url`, following redirects and enforcing the download limit."""
    content = bytearray()
    try:
        with (
            create_http_client(httpx.Client, httpx.URL(url), follow_redirects=True, timeout=60) as client,
            client.stream("GET", url) as response,
        ):
            if not response.is_success:
                raise UserError(f"Could not fetch {url}: status {response.status_code}. Pass a mirror as --source.")
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > _MAX_DOWNLOAD_BYTES:
                    raise CorruptFileError(f"{url} exceeds the download limit of {_MAX_DOWNLOAD_BYTES:,} bytes.")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise UserError(f"Could not fetch {url}: {error}. Pass a mirror or a local directory as --source.") from error
    return bytes(content)


def _verify_local_splits(dataset: Dataset, directory: Path) -> list[Path]:
    """Verify the checksums of the splits of `dataset` in `directory`, and return their paths."""
    files = []
    for split, checksum in zip(SPLITS, dataset.tsv_checksums, strict=True):
        if not (path := _find_tsv(directory, split)):
            raise UserError(f"{directory} has no {split}.tsv or {split}.tsv.gz.")
        with open_input(path, None) as file:
            _verify_checksum(file.read(), checksum, str(path))
        files.append(path)
    return files


def _find_tsv(directory: Path, stem: str) -> Path | None:
    """Return the path of `stem`.tsv or `stem`.tsv.gz in `directory`, or None if neither exists."""
    return next((path for path in (directory / f"{stem}.tsv", directory / f"{stem}.tsv.gz") if path.is_file()), None)


def _verify_checksum(content: bytes, expected: str, location: str) -> None:
    """Raise `CorruptFileError` unless the SHA-256 of `content`, which was read from `location`, is `expected`."""
    if (actual := hashlib.sha256(content).hexdigest()) != expected:
        raise CorruptFileError(
            f"{location} is not the published file: its SHA-256 is {actual}, and should be {expected}."
        )
