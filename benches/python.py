"""Times `extract_many` beside `qwen-run batch` and llama-cpp-python, on the same file, prompts and schema.

Usage: python.py MODEL.gguf RECORDS.jsonl SCHEMA.json INSTRUCTION [--peer PYTHON]

Each record has a `text`. Every turn is a new process, and its time includes loading the model.
"""

import argparse
import importlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

MAX_TOKENS = 256


def in_qwen_run(args: argparse.Namespace, texts: list[str], schema: Any) -> list[Any]:
    engine = importlib.import_module("qwen_run").Engine(args.model, device="cpu", threads=args.threads)
    options = {"temperature": 0, "think": False, "schema_prompt": False, "max_tokens": MAX_TOKENS}
    return [it.value for it in engine.extract_many(texts, schema, instruction=args.instruction, **options) if it.usable]


def in_llama_cpp(args: argparse.Namespace, texts: list[str], schema: Any) -> list[Any]:
    llama_cpp = importlib.import_module("llama_cpp")
    threads = {"n_threads": args.threads, "n_threads_batch": args.threads}
    model = llama_cpp.Llama(args.model, n_ctx=4096, flash_attn=True, verbose=False, **threads)
    # Its chat method cannot turn thinking off, so the template is applied here.
    jinja = importlib.import_module("jinja2.sandbox").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True
    )
    source = model.metadata["tokenizer.chat_template"]
    template = jinja.from_string(source.replace("{% generation %}", "").replace("{% endgeneration %}", ""))
    grammar = llama_cpp.LlamaGrammar.from_json_schema(json.dumps(schema), verbose=False)
    answers = []
    for text in texts:
        messages = [{"role": "user", "content": f"{args.instruction}\n\n{text.strip()}"}]
        prompt = template.render(
            messages=messages, add_generation_prompt=True, enable_thinking=False, strftime_now=time.strftime
        )
        [choice] = model(prompt, grammar=grammar, temperature=0, max_tokens=MAX_TOKENS)["choices"]
        answers += [json.loads(choice["text"], strict=False)] if choice["finish_reason"] == "stop" else []
    return answers


def commands(args: argparse.Namespace, journal: Path) -> dict[str, list[str]]:
    template = args.instruction.replace("{", "{{").replace("}", "}}") + "\n\n{text}"
    batch = [sys.executable, "-m", "qwen_run", "batch", args.records, "-o", str(journal), "--template", template]
    batch += ["-m", args.model, "--schema", args.schema, "--device", "cpu", "--threads", str(args.threads)]
    batch += ["--temperature", "0", "--think", "off", "--no-schema-prompt", "--max-tokens", str(MAX_TOKENS)]
    own = {"extract_many": [sys.executable, *sys.argv, "--turn", "ours"], "qwen-run batch": batch}
    return own | ({"llama-cpp-python": [args.peer, *sys.argv, "--turn", "peer"]} if args.peer else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "records", "schema", "instruction"):
        parser.add_argument(name)
    parser.add_argument("--peer", help="a Python that has llama-cpp-python")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--turn", choices=["ours", "peer"], help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.turn:
        texts = [json.loads(line)["text"] for line in Path(args.records).read_text("utf-8").split("\n") if line]
        turn = in_qwen_run if args.turn == "ours" else in_llama_cpp
        print(f"{len(turn(args, texts, json.loads(Path(args.schema).read_bytes())))} of {len(texts)} answered")
        return

    seconds: dict[str, list[float]] = {}
    for _ in range(args.runs):
        with tempfile.TemporaryDirectory() as folder:
            for name, command in commands(args, Path(folder, "out.jsonl")).items():
                start = time.perf_counter()
                # A batch exits 3 if an answer is not usable.
                if subprocess.run(command, stdin=subprocess.DEVNULL, check=False).returncode not in (0, 3):
                    sys.exit(f"{name} failed")
                seconds.setdefault(name, []).append(time.perf_counter() - start)
    ours = statistics.median(seconds["extract_many"])
    for name, times in seconds.items():
        each = ", ".join(f"{it:.1f}" for it in times)
        print(f"{name}: {each} s; the median is {statistics.median(times) / ours:.2f} times that of extract_many")


if __name__ == "__main__":
    main()
