"""Renders each context on stdin with the template file named, in a Jinja environment set up as transformers' is."""

import json
import sys
from pathlib import Path

from jinja2.ext import loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment


def main() -> None:
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols])
    environment.filters["tojson"] = lambda value, indent=None: json.dumps(value, ensure_ascii=False, indent=indent)
    template = environment.from_string(Path(sys.argv[1]).read_text(encoding="utf-8"))
    contexts = json.load(sys.stdin.buffer)
    json.dump([template.render(add_generation_prompt=True, **context) for context in contexts], sys.stdout)


if __name__ == "__main__":
    main()
