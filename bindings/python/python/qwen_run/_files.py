"""What needs no model."""

import json
import os
import sys
from collections.abc import Iterable
from typing import Any, Unpack

from . import _native
from ._errors import warn
from ._options import Ocr, Options, Path
from ._plan import Plan
from ._results import DocumentText

# Each document is read by a new interpreter, which loads the native module alone. The executable of a frozen or
# embedded Python is the application, so there they are read in this process.
_READER = """import sys, importlib.util as util
module = util.module_from_spec(spec := util.spec_from_file_location("_native", sys.argv[1]))
spec.loader.exec_module(module)
module.serve_document()"""
if os.path.basename(sys.executable or "").lower().startswith("python") and not getattr(sys, "frozen", False):
    _native.read_documents_with(sys.executable, ["-P", "-S", "-c", _READER, os.path.abspath(_native.__file__)])


def check(schema: Any, samples: Iterable[str] = (), **options: Unpack[Options]) -> dict[str, Any]:
    """Says what the mask makes of a schema, and whether it can produce each sample, which is JSON text.

    The result has `unenforced`, `warnings` and `samples`. With `ground=True, source=text` the samples must be grounded.
    """
    texts = [samples] if isinstance(samples, str) else list(samples)
    return dict(json.loads(Plan({**options, "schema": schema}).native.check_schema(texts)))


def read_document(
    path: Path, *, encoding: str | None = None, ocr: Ocr = "auto", ocr_model: Path | None = None
) -> DocumentText:
    """The text of a PDF, a scan or a photo, an office file, a mail, a web page or a plain file.

    Warns of what in it could not be read, and an extraction from such a text is held for review.
    """
    read = json.loads(_native.read_document(path, encoding, ocr, ocr_model))
    warn(read["warnings"])
    document = DocumentText(read["text"])
    document.unread, document.pages, document.items = (tuple(read[key]) for key in ("warnings", "pages", "items"))
    return document


def write_table(
    journal: Path, path: Path, *, corrections: Path | None = None, rows: str | None = None, schema: object = None
) -> int:
    """Writes a batch's answers as .csv, .xlsx or .parquet, and gives the number of rows.

    `corrections` is a file that a review page saved. `rows` names a list whose items each get a row. `schema` is
    for a journal that does not hold its own.
    """
    count, warnings = _native.write_table(journal, path, corrections, rows, Plan({"schema": schema}).native)
    warn(warnings)
    return count


def write_review(
    journal: Path, path: Path, *, corrections: Path | None = None, only_doubtful: bool = False, schema: object = None
) -> int:
    """Writes an HTML page for correcting a batch's answers, and gives the number of records on it."""
    count, warnings = _native.write_review(journal, path, corrections, only_doubtful, Plan({"schema": schema}).native)
    warn(warnings)
    return count


def audit(journal: Path, n: int = 59, *, page: Path | None = None, corrections: Path | None = None) -> dict[str, Any]:
    """Draws `n` of the records that would pass unreviewed, writes a page for checking them, and gives their `ids`.

    With the `corrections` that the page saved, it gives `checked`, `wrong`, `upper_bound` and a `text` that says so.
    """
    result, warnings = _native.audit(journal, max(n, 0), page, [corrections] if corrections else [])
    warn(warnings)
    return dict(json.loads(result))


def merge(shards: Iterable[Path], output: Path) -> list[range]:
    """Joins the journals of shards, and gives the numbers of any records that are missing."""
    return [range(first, last + 1) for first, last in _native.merge(list(shards), output)]
