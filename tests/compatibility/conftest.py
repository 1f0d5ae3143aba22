import pytest

from tests.support import build_store, generate_town_splits


@pytest.fixture(scope="package")
def town_directory(tmp_path_factory):
    """A graph directory with all three splits and no models. Tests that write to it use a copy."""
    train_facts, valid_facts, test_facts = generate_town_splits()
    with build_store(tmp_path_factory.mktemp("towns"), train_facts, valid=valid_facts, test=test_facts) as store:
        return store.directory
