"""JSON: a list of records, one record a line, or pages such as `{"data": [...]}`, back to back."""

import json
import re
from collections.abc import Callable, Generator, Iterator
from typing import Any

from authz.cli.keyfiles.rows import Row

_PAGE_FIELDS = ("data", "keys", "items")
_OWNERS = ("consumer", "identity")  # Kong's and Unkey's, read as `consumer.id` and so on
_SPACE = re.compile(r"\s*")
_NEXT_RECORD = re.compile(r"\n(?=\{)")


class _RepeatedNameError(ValueError):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise _RepeatedNameError
    return fields


_decode = json.JSONDecoder(object_pairs_hook=_object).raw_decode


class JsonReader:
    """Takes one record at a time, so that each has its line."""

    def __init__(self, text: str, note: Callable[[str], None]) -> None:
        self._text, self._note = text, note
        self._line, self._counted_to = 1, 0
        self._records = 0
        self._more_pages = False

    def rows(self) -> Iterator[Row]:
        text, start = self._text, self._skip(0)
        while start < len(text):
            try:
                end = yield from self._list(start) if text[start] == "[" else self._item(start)
            except (ValueError, RecursionError) as error:
                yield self._unreadable(error, start)
                # In JSON Lines, the next line is a new start.
                resume = _NEXT_RECORD.search(text, max(start, self._counted_to))
                is_record = text[start] != "[" and self._starts_a_line(start)
                end = resume.end() if resume and is_record else len(text)
            start = self._skip(end)
        if self._more_pages:
            self._note("The last page in the file says that more follow. Those keys are not here.")

    def _item(self, start: int) -> Generator[Row, None, int]:
        value, end = self._value(start)
        fields = value if isinstance(value, dict) else {}
        listed = [name for name in _PAGE_FIELDS if isinstance(fields.get(name), list)]
        if not listed or "key" in fields or "sha256" in fields:
            yield _row(self._place(start), value)
            return end
        paging = fields.get("pagination")
        self._more_pages = bool(
            fields.get("next")
            or fields.get("next_cursor")
            or (isinstance(paging, dict) and paging.get("hasMore"))
        )
        del value, fields
        position = start
        while self._text[position] != "}":
            name, position = _decode(self._text, self._skip(position + 1))
            position = self._skip(self._skip(position) + 1)
            if name in listed:
                position = self._skip((yield from self._list(position)))
            else:
                position = self._skip(_decode(self._text, position)[1])
        return end

    def _value(self, start: int) -> tuple[Any, int]:
        """A whole line is tried alone, since an error costs a count of all the lines before it."""
        text = self._text
        line_end = text.find("\n", start) if self._starts_a_line(start) else -1
        if line_end > 0 and text.startswith("{", self._skip(line_end)):
            line = text[start:line_end].rstrip()
            if not line.endswith(("[", ",", ":")):
                value, length = _decode(line)
                return value, start + length
        return _decode(text, start)

    def _starts_a_line(self, position: int) -> bool:
        return position == 0 or self._text[position - 1] == "\n"

    def _list(self, start: int) -> Generator[Row, None, int]:
        text, position = self._text, self._skip(start + 1)
        while not text.startswith("]", position):
            self._records += 1
            place = f"{self._place(position)}, record {self._records}"
            value, end = _decode(text, position)
            yield _row(place, value)
            position = self._skip(end)
            if text.startswith(",", position):
                position = self._skip(position + 1)
            elif not text.startswith("]", position):
                raise json.JSONDecodeError("Expecting ',' or ']'", text, position)
        return position + 1

    def _unreadable(self, error: Exception, start: int) -> Row:
        if isinstance(error, json.JSONDecodeError):
            place = self._place(error.pos if error.doc is self._text else start)
            return Row(place, problem=f"not valid JSON: {error.msg.removesuffix(' at')}")
        repeated = isinstance(error, _RepeatedNameError)
        problem = "a field is given twice" if repeated else "nested too deeply, or a huge number"
        return Row(self._place(start), problem=problem)

    def _place(self, position: int) -> str:
        if position > self._counted_to:
            self._line += self._text.count("\n", self._counted_to, position)
            self._counted_to = position
        return f"line {self._line}"

    def _skip(self, position: int) -> int:
        space = _SPACE.match(self._text, position)
        return space.end() if space else position


def _row(place: str, record: object) -> Row:
    if not isinstance(record, dict):
        return Row(place, problem="expected an object with a field called key or sha256")
    for owner in _OWNERS:
        if isinstance(record.get(owner), dict):
            record |= {f"{owner}.{name}": value for name, value in record.pop(owner).items()}
    return Row(place, tuple(record), tuple(record.values()))
