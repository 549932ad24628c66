"""Runs the manual's shell, Python and C examples, page by page, and follows its links. `cargo test` compiles the Rust ones.

Needs QWEN_RUN_BIN, the folder of the `test_models` example in QWEN_RUN_TEST_MODELS, and the Python package.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
COMMAND = Path(os.environ["QWEN_RUN_BIN"]).resolve()
MODELS = Path(os.environ["QWEN_RUN_TEST_MODELS"]).resolve()
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*/*.md"))]

# A path that exists comes before any other meaning of a model's name.
STAND_INS = {
    "qwen3:1.7b": "thinker",
    "qwen3:8b": "thinker",
    "qwen3:30b-a3b": "thinker",
    "HuggingFaceTB/SmolLM3-3B": "thinker",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "thinker",
    "qwen3-embedding:0.6b": "embedder",
    "qwen3-reranker:0.6b": "reranker",
    "qwen3-vl:2b": "seer",
}

PRELUDE = r"""
set -euo pipefail
qwen-run() {
    case " $* " in
        # These need a GPU or a pair of models, take minutes or never end, so only their flags are checked.
        *" --device "* | *" --draft "* | " bench "* | " doctor "* | " serve "* | " tune "*) "$QWEN_RUN_BIN" "$@" --help >/dev/null ;;
        # A scripted model's answer need not be usable.
        *) "$QWEN_RUN_BIN" "$@" || [[ $? == 3 ]] ;;
    esac
}
cargo() { [[ $1 == test ]] || qwen-run "${@:4}"; }
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\b.*?\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture
def folder(tmp_path):
    for place in [tmp_path, tmp_path / "engine/examples"]:
        shutil.copytree(ROOT / "engine/examples", place, dirs_exist_ok=True)
    (tmp_path / "HuggingFaceTB").mkdir()
    for name, model in STAND_INS.items():
        (tmp_path / name).symlink_to(MODELS / f"{model}.gguf")
    (tmp_path / "mmproj-qwen3-vl:2b.gguf").symlink_to(MODELS / "mmproj-seer.gguf")
    text = (tmp_path / "payments/note.txt").read_text()
    saved = {"text": text, "id": "note.txt", "answer": {"person": "森", "date": "2025-11-03", "yen": 3960}}
    (tmp_path / "payments.corrections.jsonl").write_text(json.dumps(saved) + "\n")
    return tmp_path


def environment():
    return os.environ | {"QWEN_RUN_BIN": str(COMMAND), "QWEN_RUN_DEVICE": "cpu", "HF_HUB_OFFLINE": "1"}


def run(folder, *words):
    ran = subprocess.run(
        words, cwd=folder, env=environment(), stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


@pages_with("sh")
def test_the_shell_examples_run(page, folder):
    run(folder, "bash", "-c", PRELUDE + "".join(blocks(page, "sh")))


@pages_with("python")
def test_the_python_examples_run(page, folder):
    code = "".join(blocks(page, "python"))
    # These fail unless the answer is usable, which takes a trained model. That one knows no tools.
    if "tools=" not in code:
        (folder / "qwen3:1.7b").unlink()
        pulled = subprocess.check_output([COMMAND, "pull", "HuggingFaceTB/SmolLM2-135M-Instruct"], cwd=ROOT, text=True)
        (folder / "qwen3:1.7b").symlink_to(pulled.strip())
    with ExitStack() as stack:
        if "127.0.0.1:11435" in code:
            (folder / "qwen3:1.7b").rename(folder / "qwen3:1.7b.gguf")
            words = [COMMAND, "serve", "--host", "127.0.0.1:0", "-m", "qwen3:1.7b.gguf"]
            server = subprocess.Popen(words, cwd=folder, env=environment(), stderr=subprocess.PIPE, text=True)
            stack.enter_context(server)
            stack.callback(server.kill)
            address = next(line for line in server.stderr if "listening" in line).split("http://")[1].strip()
            code = code.replace("127.0.0.1:11435", address)
        run(folder, sys.executable, "-c", code)


@pages_with("c")
def test_the_c_example_runs(page, folder):
    (folder / "main.c").write_text("".join(blocks(page, "c")))
    library = [f"-L{COMMAND.parent}", f"-Wl,-rpath,{COMMAND.parent}", "-lqwen_run_c"]
    run(folder, "cc", "-Wall", "-Werror", "main.c", f"-I{ROOT}/bindings/c/include", *library)
    assert '"usable":true' in run(folder, "./a.out")


@pages_with("rust")
def test_cargo_compiles_the_rust_examples(page):
    assert f'{page.relative_to(ROOT).as_posix()}")]' in (ROOT / "engine/src/lib.rs").read_text()


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "kernels/README.md"]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page}: {path}#{anchor}"
