"""JSON whose numbers keep their digits. One that a float would round is a `Decimal`."""

import json
import os
import re
from decimal import Decimal
from typing import Any

#: `json` cannot write digits as they are, so a `Decimal` is written as marked text, whose quotes are then taken off.
_MARK = os.urandom(16).hex()
_MARKED = re.compile(f'"{_MARK}([^"]*)"')


def read_fraction(digits: str) -> float | Decimal:
    number = float(digits)
    # A float holds any 15 digits, within its range.
    if (len(digits) < 16 and 1e-300 < abs(number) < 1e300) or repr(number) == digits:
        return number
    exact = Decimal(digits)
    return number if Decimal(repr(number)) == exact else exact


def _mark(value: object) -> str:
    if not isinstance(value, Decimal):
        raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")
    if not value.is_finite():
        raise ValueError(f"{value} cannot be written in JSON")
    return f"{_MARK}{value}"


_DECODER = json.JSONDecoder(parse_float=read_fraction)
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_mark)


def loads(text: str | bytes | bytearray | memoryview) -> Any:
    return _DECODER.decode(text if isinstance(text, str) else str(text, "utf-8"))


def dumps(value: object) -> str:
    return _MARKED.sub(r"\1", _ENCODER.encode(value))
