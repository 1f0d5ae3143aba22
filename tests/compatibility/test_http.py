"""The names that HTTP clients and monitoring systems depend on."""

import json

from prometheus_client.parser import text_string_to_metric_families

from tests.compatibility.support import assert_matches_snapshot
from tests.support import wait_until


def test_openapi_document_matches_snapshot(demo_client):
    document = demo_client.get("/openapi.json").json()
    del document["info"]["version"]
    assert_matches_snapshot("openapi", document)


def test_metrics_and_log_fields_match_snapshot(demo_client):
    def find_log_entry():
        lines = demo_client.log.read_text().split("\n")[:-1]
        return next((json.loads(line) for line in lines if '"log-fields"' in line), None)

    body = {"observation": ["Spain"]}
    demo_client.post("/v1/hypotheses", json=body, headers={"X-Request-ID": "log-fields"}).raise_for_status()
    log_entry = wait_until(find_log_entry, timeout=30)
    families = text_string_to_metric_families(demo_client.get("/metrics").text)
    samples = [(family.type, sample) for family in families for sample in family.samples]
    description = {
        "metrics": {
            sample.name: {"type": metric_type, "labels": sorted(sample.labels)}
            for metric_type, sample in samples
            if sample.name.startswith("abduce_")
        },
        "lane": sorted({sample.labels["lane"] for _, sample in samples if "lane" in sample.labels}),
        "le": sorted({sample.labels["le"] for _, sample in samples if "le" in sample.labels}, key=float),
        "log": log_entry | {name: type(log_entry[name]).__name__ for name in ("time", "milliseconds")},
    }
    assert_matches_snapshot("monitoring", description)
