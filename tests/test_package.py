import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path


def test_wheel_has_one_top_level_package_with_all_source_files(tmp_path):
    """The wheel is built from the sdist, as pip builds it."""

    def build_distribution(target, source_directory):
        subprocess.run(
            [sys.executable, "-m", "hatchling", "build", "-t", target, "-d", tmp_path], cwd=source_directory, check=True
        )

    build_distribution("sdist", root := Path(__file__).parents[1])
    with tarfile.open(*tmp_path.glob("*.tar.gz")) as sdist:
        sdist.extractall(tmp_path / "source", filter="data")
    build_distribution("wheel", *(tmp_path / "source").iterdir())
    names = set(zipfile.ZipFile(*tmp_path.glob("*.whl")).namelist())
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"abduce"}
    paths = [path for package in ("graphstore", "model", "service") for path in (root / package).rglob("*.*")]
    assert {f"abduce/{path.relative_to(root)}" for path in paths if "__pycache__" not in path.parts} <= names
