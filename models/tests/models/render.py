"""Renders the contexts on stdin with each template file named, as transformers does. A refusal gives null."""

import importlib
import json
import sys
from pathlib import Path
from typing import Any

import jinja2

# A plain import would have mypy check all of transformers.
transformers = importlib.import_module("transformers.utils.chat_template_utils")


def render(template: str, context: dict[str, Any]) -> str | None:
    options = {key: value for key, value in context.items() if key != "messages"}
    try:
        texts, _ = transformers.render_jinja_template(
            [context["messages"]], chat_template=template, add_generation_prompt=True, **options
        )
    except (jinja2.TemplateError, TypeError):
        return None
    return str(texts[0])


def main() -> None:
    contexts = json.load(sys.stdin.buffer)
    templates = [Path(path).read_text(encoding="utf-8") for path in sys.argv[1:]]
    json.dump([[render(template, context) for context in contexts] for template in templates], sys.stdout)


if __name__ == "__main__":
    main()
