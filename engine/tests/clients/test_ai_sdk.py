"""Vercel's AI SDK, on its default route. It needs Node.js 22, and `npm ci` in the folder `ai-sdk`."""

import json
import subprocess
from pathlib import Path

from conftest import API_KEY


def test_a_typed_answer_a_stream_and_a_tool_loop(address):
    command = ["node", Path(__file__).with_name("ai-sdk") / "calls.mjs", f"{address}/v1", API_KEY, "caller"]
    ran = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=120).stdout)
    assert ran["typed"] == ran["streamed"] == ran["called"] == {"city": "Tokyo"}
    assert ran["answer"] and ran["steps"] == 2
    assert "item_reference" in ran["sentBack"]
