"""A poll skips the scan only while the repository is unchanged."""

import os
import shutil

import pytest

from tests.serve.repository_support import MODEL, write_files
from treesmith.serve.repository import snapshot
from treesmith.serve.repository.scanner import RepositoryScanner

CHANGES = {
    "new version": lambda root: write_files(root, {"m/3/model.txt": MODEL}),
    "new settings": lambda root: write_files(root, {"m/1/settings.toml": "rounds = 1"}),
    "edited settings": lambda root: write_files(root, {"m/settings.toml": "rounds = 10"}),
    "overwritten model": lambda root: write_files(root, {"m/1/model.txt": MODEL[:99]}),
    "sidecar becomes a model": lambda root: write_files(root, {"m/1/notes.txt": MODEL}),
    "nested settings": lambda root: write_files(root, {"data/a/model-settings.json": "{}"}),
    "removed version": lambda root: shutil.rmtree(root / "m/2"),
}


@pytest.fixture
def scanner(tmp_path, monkeypatch):
    files = {"m/1/model.txt": MODEL, "m/2/model.txt": MODEL, "m/1/notes.txt": "text"}
    write_files(tmp_path, files | {"m/settings.toml": "rounds = 2", "data/a/rows.csv": "1"})
    for directory, _, _ in tmp_path.walk():
        os.utime(directory, (0, 0))  # So that a change within the same clock tick is visible.
    monkeypatch.setattr(snapshot, "TIMESTAMP_RESOLUTION_NS", -(10**12))
    monkeypatch.setattr(snapshot, "LIFETIME_FACTOR", 10**9)
    return RepositoryScanner([tmp_path])


@pytest.mark.parametrize("change", CHANGES)
def test_only_a_change_causes_a_scan(scanner, tmp_path, change):
    artifacts = scanner.scan_artifacts()
    assert scanner.scan_artifacts()["m", "1"] is artifacts["m", "1"]
    CHANGES[change](tmp_path)
    assert scanner.scan_artifacts() == RepositoryScanner([tmp_path]).scan_artifacts() != artifacts


@pytest.mark.parametrize(
    ("name", "value"), [("TIMESTAMP_RESOLUTION_NS", 10**12), ("LIFETIME_FACTOR", 0)]
)
def test_a_recent_change_or_an_expired_snapshot_causes_a_scan(scanner, monkeypatch, name, value):
    monkeypatch.setattr(snapshot, name, value)
    assert scanner.scan_artifacts()["m", "1"] is not scanner.scan_artifacts()["m", "1"]
