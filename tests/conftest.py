import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Test processes run side by side, and OpenMP's spinning threads would starve one another.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# The many small builds of the tests stay out of the user's own cache.
os.environ.setdefault("TREESMITH_CACHE", str(Path(__file__).parents[1] / ".treesmith_cache"))

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

PUBLIC_MODELS = Path(
    os.environ.get("TREESMITH_TEST_MODELS", Path(__file__).parents[2] / "shared" / "models")
)


@pytest.fixture(scope="session")
def public_models():
    """A directory of model files from public repositories, which this project does not carry."""
    if not PUBLIC_MODELS.is_dir():
        pytest.skip("no directory of public model files; TREESMITH_TEST_MODELS names one")
    return PUBLIC_MODELS
