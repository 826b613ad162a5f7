"""Protobuf's types as callers see them in JSON, and as handlers see them. The twin of typescript/shapes.ts."""

import base64
import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from .exact_json import read_fraction
from .messages import Enum, proto_name

#: Checks a value at a depth, and returns it in the other side's form. Raises a `Mismatch`.
Convert = Callable[[Any, int], Any]


@dataclass
class Shape:
    schema: dict[str, Any]
    read: Convert
    write: Convert


class Mismatch(Exception):
    def __init__(self, problem: str, *path: str | int) -> None:
        self.problem = problem
        self.path = list(path)

    def describe(self, whole: str) -> str:
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.path)
        return f'"{path[1:]}" {self.problem}' if path else f"{whole} {self.problem}"


def expected(what: str, value: object) -> Mismatch:
    """Names the kind of value and not the value, which may be a secret."""
    kinds: dict[type, str] = {bool: "a boolean", str: "a string", list: "a list", dict: "an object"}
    kinds |= dict.fromkeys([int, float, Decimal], "a number")
    kind = "null" if value is None else kinds.get(type(value), f"a {type(value).__name__}")
    return Mismatch(f"must be {what}, not {kind}")


def convert_at(key: str | int, convert: Convert, value: object, depth: int) -> Any:
    try:
        return convert(value, depth)
    except Mismatch as mismatch:
        mismatch.path.insert(0, key)
        raise


def _plain(schema: dict[str, Any], what: str, kind: type) -> Shape:
    def convert(value: Any, _depth: int) -> Any:
        # `item` makes numpy's scalars Python's.
        plain = value.item() if hasattr(value, "item") else value
        if isinstance(plain, kind):
            return plain
        raise expected(what, value)

    return Shape(schema, convert, convert)


def _number(value: Any, what: str) -> Any:
    """Protobuf's JSON form allows a number in quotes."""
    if isinstance(value, str) and re.fullmatch(r"-?\d{1,400}(\.\d+)?", value, re.ASCII):
        return read_fraction(value) if "." in value else int(value)
    if isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool):
        return value
    raise expected(what, value)


def _integer(minimum: int, maximum: int) -> Shape:
    def convert(value: Any, _depth: int) -> int:
        number = _number(value, "a whole number")
        if not (minimum <= number <= maximum and number == int(number)):
            raise Mismatch(f"must be a whole number from {minimum} to {maximum}")
        if isinstance(number, float) and abs(number) >= 2**53:
            raise Mismatch("is a double past 2^53, which may have lost digits; give it as an integer")
        return int(number)

    return Shape({"type": "integer", "minimum": 0} if minimum == 0 else {"type": "integer"}, convert, convert)


def _to_double(value: Any, _depth: int) -> float:
    given = _number(value, "a number")
    number = float(Decimal(given) if isinstance(given, int) else given)
    if isinstance(given, int) and given not in (number, Decimal(repr(number))):
        raise Mismatch("is an integer with more digits than a double holds")
    if math.isfinite(number):
        return number
    raise Mismatch("must be finite")


def _read_bytes(value: Any, _depth: int) -> bytes:
    if not isinstance(value, str) or re.search(r"[^\w+/=\r\n-]", value, re.ASCII):
        raise Mismatch("must be bytes in base64")
    try:
        return base64.urlsafe_b64decode(f"{value}==")
    except ValueError:
        raise Mismatch("must be bytes in base64") from None


def _write_bytes(value: Any, _depth: int) -> str:
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    raise expected("bytes", value)


def _text(schema: dict[str, Any], what: str, pattern: str, parse: Callable[[str], Any], show: Convert) -> Shape:
    def read(value: Any, _depth: int) -> Any:
        try:
            if isinstance(value, str) and re.fullmatch(pattern, value, re.ASCII):
                return parse(value)
        except (ValueError, OverflowError):
            pass
        raise Mismatch(f"must be {what}")

    return Shape({"type": "string", **schema}, read, show)


def _write_time(value: Any, _depth: int) -> str:
    if not isinstance(value, datetime):
        raise expected("a datetime", value)
    return value.astimezone(UTC).isoformat().replace("+00:00", "Z")


def _write_duration(value: Any, _depth: int) -> str:
    if not isinstance(value, timedelta):
        raise expected("a timedelta", value)
    return f"{value.total_seconds():.6f}".rstrip("0").rstrip(".") + "s"


_STRING = _plain({"type": "string"}, "a string", str)
_BOOL = _plain({"type": "boolean"}, "true or false", bool)
_BYTES = Shape({"type": "string", "contentEncoding": "base64"}, _read_bytes, _write_bytes)
_DOUBLE = Shape({"type": "number"}, _to_double, _to_double)
_INT32 = _integer(-(2**31), 2**31 - 1)
_UINT32 = _integer(0, 2**32 - 1)
_INT64 = _integer(-(2**63), 2**63 - 1)
_UINT64 = _integer(0, 2**64 - 1)

ANY_JSON = Shape({}, lambda value, _depth: value, lambda value, _depth: value)

#: Scalars, and the well-known messages that have a JSON form of their own.
BUILT_IN_SHAPES: dict[str, Shape] = {
    **dict.fromkeys(["string", "google.protobuf.StringValue", "google.protobuf.FieldMask"], _STRING),
    **dict.fromkeys(["bool", "google.protobuf.BoolValue"], _BOOL),
    **dict.fromkeys(["bytes", "google.protobuf.BytesValue"], _BYTES),
    **dict.fromkeys(["double", "float", "google.protobuf.DoubleValue", "google.protobuf.FloatValue"], _DOUBLE),
    **dict.fromkeys(["int32", "sint32", "sfixed32", "google.protobuf.Int32Value"], _INT32),
    **dict.fromkeys(["uint32", "fixed32", "google.protobuf.UInt32Value"], _UINT32),
    **dict.fromkeys(["int64", "sint64", "sfixed64", "google.protobuf.Int64Value"], _INT64),
    **dict.fromkeys(["uint64", "fixed64", "google.protobuf.UInt64Value"], _UINT64),
    "google.protobuf.Value": ANY_JSON,
    "google.protobuf.Struct": _plain({"type": "object"}, "an object", dict),
    "google.protobuf.ListValue": _plain({"type": "array", "items": {}}, "a list", list),
    "google.protobuf.Timestamp": _text(
        {"format": "date-time"},
        "a time such as 2027-01-31T09:00:00Z",
        r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)",
        datetime.fromisoformat,
        _write_time,
    ),
    "google.protobuf.Duration": _text(
        {},
        "seconds such as 1.5s",
        r"-?\d+(\.\d{1,9})?s",
        lambda text: timedelta(seconds=float(text[:-1])),
        _write_duration,
    ),
}


def enum_of(kind: type[Enum]) -> Shape:
    members = {proto_name(name): member for name, member in kind.__members__.items()}

    def read(value: Any, _depth: int) -> Enum:
        for name, member in members.items():
            if value in (name, member) and not isinstance(value, bool):
                return member
        raise Mismatch(f"must be one of: {', '.join(members)}")

    return Shape({"type": "string", "enum": list(members)}, read, lambda value, depth: kind.Name(read(value, depth)))


def list_of(item: Shape) -> Shape:
    def each(convert: Convert) -> Convert:
        def convert_list(value: Any, depth: int) -> list[Any]:
            if not isinstance(value, Iterable) or isinstance(value, str | bytes | Mapping):
                raise expected("a list", value)
            return [convert_at(index, convert, element, depth) for index, element in enumerate(value)]

        return convert_list

    return Shape({"type": "array", "items": item.schema}, each(item.read), each(item.write))


def map_of(item: Shape) -> Shape:
    def each(convert: Convert) -> Convert:
        def convert_map(value: Any, depth: int) -> dict[str, Any]:
            if not isinstance(value, Mapping):
                raise expected("an object", value)
            return {str(key): convert_at(str(key), convert, element, depth) for key, element in value.items()}

        return convert_map

    return Shape({"type": "object", "additionalProperties": item.schema}, each(item.read), each(item.write))
