"""Downloads from a loopback server, which has small files in the layouts of the published datasets."""

import gzip
import hashlib
import io
import tarfile
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from abduce.errors import CorruptFileError, UserError
from abduce.graphstore.files.download import DATASETS, download_dataset
from abduce.graphstore.store.directory import GraphStore
from tests.support import generate_random_facts, read_stored_facts, start_http_server

TRAIN, VALID = generate_random_facts(0, 20, 3, 100), generate_random_facts(1, 20, 3, 10)
SPLITS = {"train": TRAIN, "valid": VALID, "test": [("e1", "r0", "stranger"), ("e1", "strange", "e2"), TRAIN[0]]}


def compute_sha256(content):
    return hashlib.sha256(content).hexdigest()


def encode_tsv(facts, order=(0, 1, 2), ending="\n"):
    return "".join("\t".join(fact[index] for index in order) + ending for fact in facts).encode()


def build_archive():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as tar:
        for name, facts in {**{f"./{split}.txt": facts for split, facts in SPLITS.items()}, "../evil": VALID}.items():
            member = tarfile.TarInfo(name)
            member.size = len(content := encode_tsv(facts, ending="\r\n"))
            tar.addfile(member, io.BytesIO(content))
    return file.getvalue()


@pytest.fixture
def mirror_url(tmp_path, monkeypatch):
    for name, dataset in DATASETS.items():
        contents = (
            [build_archive()]
            if len(dataset.checksums) == 1
            else [encode_tsv(facts, (0, 2, 1)) for facts in SPLITS.values()]
        )
        for path, content in zip(dataset.checksums, contents, strict=True):
            (tmp_path / "site" / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "site" / path).write_bytes(content)
        checksums = dict(zip(dataset.checksums, map(compute_sha256, contents), strict=True))
        tsv_checksums = tuple(compute_sha256(encode_tsv(facts)) for facts in SPLITS.values())
        monkeypatch.setitem(DATASETS, name, replace(dataset, checksums=checksums, tsv_checksums=tsv_checksums))
    with start_http_server(partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")) as url:
        yield url


@pytest.mark.parametrize("name", DATASETS)
def test_server_and_local_directory_give_the_same_filtered_and_resplit_graph(mirror_url, tmp_path, name):
    fetched = download_dataset(name, tmp_path / "fetched", print, origin=mirror_url)
    assert [fact[:3] for fact in read_stored_facts(tmp_path / "fetched")] == sorted({*TRAIN, *VALID})
    assert fetched.manifest.fact_counts["test"] == len({*TRAIN, *VALID}) // 10

    (directory := tmp_path / "data" / name).mkdir(parents=True)
    for split, facts in {**SPLITS, "labels": [("e1", "One")]}.items():
        (directory / f"{split}.tsv.gz").write_bytes(gzip.compress(encode_tsv(facts, range(len(facts[0])))))
    for origin in (directory, directory.parent):
        local = download_dataset(name, tmp_path / "local", print, origin=str(origin), replace=True)
        assert local.manifest.fingerprint == fetched.manifest.fingerprint
    with GraphStore(tmp_path / "local") as store:
        assert "One" in store.graph_data.entity_labels


def test_corrupt_or_missing_file_raises_and_leaves_no_output(mirror_url, tmp_path):
    (tmp_path / "site" / next(iter(DATASETS["wn18rr"].checksums))).write_bytes(b"other")
    (tmp_path / "site/train.tsv").write_bytes(encode_tsv(VALID))
    for origin, message in (
        (mirror_url, "not the published file"),
        (f"{mirror_url}/absent", "status 404"),
        (str(tmp_path / "site"), "train.tsv is not the published file"),
        (str(tmp_path), "has no train.tsv"),
    ):
        with pytest.raises(UserError, match=message):
            download_dataset("wn18rr", tmp_path / "g", print, origin=origin)
    with pytest.raises(CorruptFileError):
        download_dataset("wn18rr", tmp_path / "g", print, origin=mirror_url)
    assert not (tmp_path / "g").exists()


def test_command_verifies_the_published_checksums(mirror_url, run_abduce):
    assert (
        "should be 1eb9152f"
        in run_abduce("download", "wn18rr", "--out", "g", "--source", mirror_url, fails=True).stderr
    )
