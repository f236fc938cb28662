"""Runs a model repository in the test's own process."""

import os

from tests.serve.support import DIABETES, PATIENTS
from treesmith.serve.inference.registry import ModelRegistry
from treesmith.serve.repository.builder import Repository
from treesmith.serve.telemetry import metrics

MODEL = DIABETES.read_bytes()


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)


def load_repository(*roots, **options):
    descriptor = metrics.create_shared_memory(1)
    repository = Repository(list(roots), options, metrics.Metrics(descriptor, 0))
    os.close(descriptor)
    repository.load()
    return repository


def poll_twice(repository):
    return [repository.apply_changes() for _ in range(2)]


def get_registry(repository):
    return ModelRegistry().apply_update(repository.create_update())


def get_output(repository, name, output="prediction", x=PATIENTS):
    return get_registry(repository).get_model(name, "").get_output(output).compute(x, 1)
