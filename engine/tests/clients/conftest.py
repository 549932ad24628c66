"""Starts the server for the tests that drive it with the official clients.

QWEN_RUN_BIN is the program, and QWEN_RUN_TEST_MODELS the folder that the example `test_models` wrote.
"""

import os
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path

import anthropic
import ollama
import openai
import pytest

API_KEY = "sesame"


@pytest.fixture(scope="session")
def address(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    home = tmp_path_factory.mktemp("home")
    environment = {
        "HOME": str(home),
        "HF_HOME": str(home / "hub"),
        "HF_HUB_OFFLINE": "1",
        "OLLAMA_MODELS": str(home / "ollama"),
        "QWEN_RUN_API_KEY": API_KEY,
    }
    command = [os.environ["QWEN_RUN_BIN"], "serve", "--host", "127.0.0.1:0", "--device", "cpu", "--threads", "1"]
    for model in sorted(Path(os.environ["QWEN_RUN_TEST_MODELS"]).glob("*.gguf")):
        command += [] if "mmproj" in model.name else ["-m", str(model)]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr is not None
        said = []
        try:
            for line in server.stderr:
                if line.startswith("listening on "):
                    # The log of requests would fill the pipe.
                    threading.Thread(target=server.stderr.read, daemon=True).start()
                    yield line.split()[-1]
                    return
                said.append(line)
            pytest.fail(f"the server did not start: {''.join(said)}")
        finally:
            server.terminate()
            server.wait()


@pytest.fixture
def anthropic_client(address: str) -> Iterator[anthropic.Anthropic]:
    """Checks every reply against the client's own types."""
    with anthropic.Anthropic(
        base_url=address,
        api_key=API_KEY,
        max_retries=0,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
        _strict_response_validation=True,
    ) as client:
        yield client


@pytest.fixture
def ollama_client(address: str) -> Iterator[ollama.Client]:
    headers = {"Authorization": f"Bearer {API_KEY}"}
    with ollama.Client(address, headers=headers, timeout=120, trust_env=False) as client:
        yield client


@pytest.fixture
def openai_client(address: str) -> Iterator[openai.OpenAI]:
    """Checks every reply against the client's own types, which it otherwise takes on trust."""
    with openai.OpenAI(
        base_url=f"{address}/v1",
        api_key=API_KEY,
        max_retries=0,
        http_client=openai.DefaultHttpxClient(trust_env=False),
        _strict_response_validation=True,
    ) as client:
        yield client
