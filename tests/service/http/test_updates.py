"""Graph updates on a running server."""

import shutil

import pytest

from abduce import Client, ServiceError
from tests.support import write_tsv


@pytest.fixture
def directory(trained_store, tmp_path):
    return shutil.copytree(trained_store.directory, tmp_path / "graph")


def test_read_only_server_rejects_updates_and_reloads_after_update_command(
    start_server, run_abduce, directory, tmp_path
):
    with start_server(directory) as server:
        old_version = server.get("/v1/graph").json()["version"]
        response = server.post("/v1/facts", json={"add": [["a", "r0", "e1"]]})
        assert response.status_code == 403 and "--writable" in response.text

        write_tsv(tmp_path / "more.tsv", [("a", "fresh", "e1"), ("b", "fresh", "e1")])
        write_tsv(tmp_path / "labels.tsv", [("a", "Ada")])
        stdout = run_abduce("update", directory, "--add", "more.tsv", "--labels", "labels.tsv").stdout
        response = server.post("/v1/hypotheses", json={"observation": ["Ada", "b"]})
        assert response.json()["hypotheses"][0]["syntax"] == "^fresh(e1)"
        assert "added 2 and removed 0" in stdout
        assert old_version not in stdout and response.headers["X-Graph-Version"] in stdout

        failed_update = run_abduce("update", directory, "--remove", "more.tsv", "--add", "missing.tsv", fails=True)
        assert "missing.tsv" in failed_update.stderr
        assert "nothing to change" in run_abduce("update", directory, fails=True).stderr
        assert "removed 2" in run_abduce("update", directory, "--remove", "more.tsv").stdout
        assert server.get("/v1/graph").json()["version"] == old_version


def test_client_pinned_to_a_version_gets_412_after_an_update(start_server, directory):
    with start_server(directory, "--writable") as server, Client(url := str(server.base_url)) as client:
        with Client(url, version=client.graph().version) as pinned:
            assert pinned.update([("a", "age", 36)], labels={"a": "Ada"}).added == 1
            for call in (pinned.graph, lambda: pinned.hypotheses(["a"]), lambda: pinned.update([("b", "age", 1)])):
                with pytest.raises(ServiceError, match="412"):
                    call()
        assert [entity.label for entity in client.conclusions("age > 0").entities] == ["Ada"]

        cross_site_form = {"content": '{"add": [["x", "r", "y"]]}', "headers": {"content-type": "text/plain"}}
        assert server.post("/v1/facts", **cross_site_form).status_code == 415
