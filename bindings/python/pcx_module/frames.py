"""module.proto's frames. Every field of theirs is a whole number, or bytes with a length."""

from typing import Any

ID, PARENT, DECLARATION, CALL, CANCEL, OUTPUT, FAILURE, TOOL_CALL, EVENT = range(1, 10)
LOG, GIL_TURNED_ON = 11, 12

_VARINT, _WITH_LENGTH = 0, 2
_BYTES = [bytes([number]) for number in range(256)]

Value = int | str | bytes | None


def encode(fields: dict[int, Value]) -> bytes:
    parts: list[bytes] = []
    for number, value in fields.items():
        if isinstance(value, int):
            parts += _BYTES[number << 3 | _VARINT], _varint(value)
        elif value is not None:
            content = value.encode(errors="replace") if isinstance(value, str) else value
            parts += _BYTES[number << 3 | _WITH_LENGTH], _varint(len(content)), content
    return b"".join(parts)


def in_order(*values: Value) -> bytes:
    """A message whose fields are numbered from 1."""
    return encode(dict(enumerate(values, 1)))


def decode(message: memoryview) -> dict[int, Any]:
    """By field number: an int, or a view of bytes."""
    fields: dict[int, Any] = {}
    at = 0
    while at < len(message):
        tag, number = message[at], message[at + 1]
        if tag | number < 0x80:
            at += 2
        else:
            tag, at = _read_varint(message, at)
            number, at = _read_varint(message, at)
        if tag & 7 == _WITH_LENGTH:
            fields[tag >> 3] = message[at : at + number]
            at += number
        else:
            fields[tag >> 3] = number
    return fields


def texts(message: memoryview, count: int) -> list[str]:
    """A message's first fields, which are strings."""
    fields = decode(message)
    return [str(fields.get(number, b""), "utf-8", "replace") for number in range(1, count + 1)]


def _varint(number: int) -> bytes:
    return _BYTES[number] if number < 0x80 else _BYTES[number & 0x7F | 0x80] + _varint(number >> 7)


def _read_varint(message: memoryview, at: int) -> tuple[int, int]:
    number = shift = 0
    while True:
        byte = message[at]
        at += 1
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return number, at
