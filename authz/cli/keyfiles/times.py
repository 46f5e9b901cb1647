"""Times as other systems and spreadsheets write them. One that has two readings is refused."""

import re
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from typing import Literal

DateOrder = Literal["dmy", "mdy"]

_SECONDS = (1e9, 1e11)  # from 2001. Anything less is a lifetime, or a spreadsheet's day number
_MILLISECONDS = (1e12, 1e14)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_CLOCK = re.compile(
    r"(?:,?\s+|T)(\d{1,2}):(\d\d)(:\d\d(?:[.,]\d+)?)?\s*([AP]M)?\s*(Z|UTC|GMT|[+-][\d:]{2,5})?\Z"
)
_NUMERIC_DATE = re.compile(r"(\d{1,4})[./-] ?(\d{1,2})[./-] ?(\d{1,4})")
_NAMED_DATES = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_MAX_LENGTH = 64
_EXPECTED = "expected a time such as 2030-01-31T12:00:00Z, or Unix seconds or milliseconds"


class Times:
    def __init__(self, order: DateOrder | None = None, zone: tzinfo | None = None) -> None:
        self._order, self._zone = order, zone
        self.assumed_utc = False

    def read(self, value: object) -> float:
        text = str(value).upper()
        if len(text) > _MAX_LENGTH:
            raise ValueError(_EXPECTED)
        if _NUMBER.fullmatch(text):
            return _unix_time(float(text))
        clock = _CLOCK.search(text)
        date = self._date(text[: clock.start()] if clock else text)
        try:
            moment = datetime.fromisoformat(date + (_iso_clock(clock) if clock else ""))
        except ValueError:
            raise ValueError(f"there is no such date or time: {_EXPECTED}") from None
        if moment.tzinfo is None:
            self.assumed_utc |= self._zone is None
            moment = moment.replace(tzinfo=self._zone or UTC)
        return moment.timestamp()

    def _date(self, text: str) -> str:
        if not (numbers := _NUMERIC_DATE.fullmatch(text)):
            words = " ".join(re.split(r"[\s,./-]+", text))
            for pattern in _NAMED_DATES:
                with suppress(ValueError):
                    return datetime.strptime(words, pattern).date().isoformat()  # noqa: DTZ007
            raise ValueError(_EXPECTED)
        first, second, third = map(int, numbers.groups())
        if len(numbers[1]) == 4:
            return f"{first:04}-{second:02}-{third:02}"
        if len(numbers[3]) != 4:
            raise ValueError("this date is ambiguous: write the year with four digits")
        if self._order is None and first != second and max(first, second) <= 12:
            raise ValueError(
                "this date is ambiguous: the day or the month could be first. "
                "Give --date-order dmy or mdy, or write it as 2030-01-31"
            )
        day_first = self._order == "dmy" if self._order else first > 12
        day, month = (first, second) if day_first else (second, first)
        return f"{third:04}-{month:02}-{day:02}"


def _iso_clock(clock: re.Match[str]) -> str:
    hour, minute, seconds, half, zone = clock.groups("")
    hours = int(hour)
    if half and hours <= 12:
        hours = hours % 12 + (12 if half == "PM" else 0)
    return f"T{hours:02}:{minute}{seconds}{'Z' if zone.isalpha() else zone}"


def _unix_time(number: float) -> float:
    for (low, high), per_second in ((_SECONDS, 1), (_MILLISECONDS, 1000)):
        if low <= number < high:
            return number / per_second
    raise ValueError(
        "this number is ambiguous: it is no Unix time, so it may be a lifetime or a "
        "spreadsheet's day number. Write a time such as 2030-01-31T12:00:00Z, or nothing for never"
    )
