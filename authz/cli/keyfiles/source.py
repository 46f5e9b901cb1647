"""Opening a file of keys, whose format is told by its content."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from authz.cli.input_files import decode, read_bytes
from authz.cli.keyfiles.columns import Columns
from authz.cli.keyfiles.csv_reader import read_csv
from authz.cli.keyfiles.json_reader import JsonReader
from authz.cli.keyfiles.rows import Row
from authz.runtime.errors import UserError

MAX_FILE_BYTES = 2**30

_STARTS_AS_JSON = re.compile(r"\s*(\{|\[\s*[\[{\]\"])")
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_text(source: Path) -> str:
    content = read_bytes(source, MAX_FILE_BYTES)
    if content.startswith(_WORKBOOK_SIGNATURES):
        raise UserError("this is a workbook or an archive. Save the sheet as CSV UTF-8")
    try:
        return decode(content)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(f"line {line}: the text is not UTF-8. Save the file as UTF-8") from None


def read_rows(text: str, columns: Columns, note: Callable[[str], None]) -> Iterator[Row]:
    if _STARTS_AS_JSON.match(text):
        return JsonReader(text, note).rows()
    return read_csv(text, columns)
