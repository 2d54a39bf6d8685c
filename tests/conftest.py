import os
import tempfile

os.environ.update(
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_USAGE_STATS_ENABLED="0",
    MLFLOW_DISABLE_TELEMETRY="true",
    AWS_EC2_METADATA_DISABLED="true",
    OMP_NUM_THREADS="1",
    HYPOTHESIS_STORAGE_DIRECTORY=tempfile.gettempdir() + "/sidelong-hypothesis",
)
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)

import hypothesis
import pytest
import torch

from sidelong.cluster.start import connected

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    torch.set_flush_denormal(False)


@pytest.fixture(scope="session")
def local_ray():
    """RLlib starts Ray if none is running, so tests that train a policy start a quiet one first."""
    with connected(cpus=3):
        yield
