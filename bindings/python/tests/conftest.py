"""QWEN_RUN_TEST_MODELS is the folder that the example `test_models` wrote."""

import os
from pathlib import Path

import pytest
import qwen_run

# Ray then stays on loopback.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

MODELS = Path(os.environ["QWEN_RUN_TEST_MODELS"])


def load(name, **settings):
    return qwen_run.Engine(MODELS / f"{name}.gguf", device="cpu", threads=1, **settings)


@pytest.fixture(scope="session")
def clerk():
    """Reads Ann's and Bob's payments, and answers a complaint about a price with Bob's."""
    return load("clerk", context=2000)


@pytest.fixture
def endless():
    """It runs one request at a time, so another is answered only once an endless one has really stopped."""
    with load("endless", parallel=1) as engine:
        yield engine
