"""A message as JSON: its schema, and the check of a value against it. The twin of typescript/messages.ts."""

from collections.abc import Mapping, Sequence
from typing import Any

from . import exact_json
from .errors import ModuleError
from .messages import TYPES, Enum, Field, Message, given, proto_name
from .shapes import ANY_JSON, BUILT_IN_SHAPES, Mismatch, Shape, convert_at, enum_of, expected, list_of, map_of

MAX_DEPTH = 100
MAX_MESSAGE_BYTES = 24 * 2**20

Enclosing = Mapping[type[Message], Shape]

_SHAPES: dict[type[Message], Shape] = {}


class _MessageShape(Shape):
    def __init__(self, kind: type[Message], required: Sequence[str], enclosing: Enclosing) -> None:
        # Where a message holds itself, the schema says only "an object": many clients of tools do not follow `$ref`.
        inner = {**enclosing, kind: Shape({"type": "object"}, self._read, self._write)}
        self._kind = kind
        self._required = required
        self._fields = [(each, proto_name(each.name), _field_shape(each, inner)) for each in kind.__fields__.values()]
        self._known = {name for each, written, _ in self._fields for name in (each.json_name, written)}
        properties = {
            each.json_name: shape.schema | ({"description": each.description} if each.description else {})
            for each, _, shape in self._fields
        }
        schema = {"type": "object", "properties": properties, "additionalProperties": False}
        super().__init__(schema | ({"required": list(required)} if required else {}), self._read, self._write)

    def _read(self, value: Any, depth: int) -> Message:
        if not isinstance(value, dict):
            raise expected("an object", value)
        _check_depth(depth)
        for key in value:
            if key not in self._known:
                names = ", ".join(each.json_name for each, _, _ in self._fields) or "none"
                raise Mismatch(f"is not a field; the fields are: {names}", key[:100])
        message = self._kind()
        chosen: dict[str, str] = {}
        for each, written, shape in self._fields:
            name = each.json_name
            key = name if name in value else written
            if key != written and written in value:
                raise Mismatch(f'is also given as "{written}"', name)
            # Null is the same as leaving a field out, except where any JSON is wanted.
            if key not in value or (value[key] is None and shape is not ANY_JSON):
                if depth == 0 and name in self._required:
                    raise Mismatch("is required", name)
                continue
            if each.oneof and chosen.setdefault(each.oneof, name) != name:
                raise Mismatch(f'cannot be given with "{chosen[each.oneof]}"', name)
            vars(message)[each.name] = convert_at(name, shape.read, value[key], depth + 1)
        return message

    def _write(self, value: Any, depth: int) -> dict[str, Any]:
        message = self._kind(**value) if isinstance(value, dict) else value
        if not isinstance(message, self._kind):
            raise expected(f"a {self._kind.__name__}", value)
        _check_depth(depth)
        present = given(message)
        return {
            each.json_name: convert_at(each.json_name, shape.write, getattr(message, each.name), depth + 1)
            for each, _, shape in self._fields
            if each.holds != "optional" or each.name in present
        }


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise Mismatch(f"is nested more than {MAX_DEPTH} deep")


def _field_shape(field: Field, enclosing: Enclosing) -> Shape:
    item = BUILT_IN_SHAPES.get(field.type) or _generated_shape(field, enclosing)
    return list_of(item) if field.holds == "list" else map_of(item) if field.holds == "map" else item


def _generated_shape(field: Field, enclosing: Enclosing) -> Shape:
    kind = TYPES.get(field.type)
    if kind is None:
        raise ValueError(f"{field.name} is a {field.type}, which has no JSON form; use google.protobuf.Value")
    if issubclass(kind, Enum):
        return enum_of(kind)
    return enclosing.get(kind) or _MessageShape(kind, (), enclosing)


def message_named(name: str) -> type[Message]:
    """By its full name, or by the end of that."""
    kind = TYPES.get(name) or next((kind for full, kind in TYPES.items() if full.endswith(f".{name}")), None)
    if kind is None or issubclass(kind, Enum):
        raise ValueError(f"the proto has no message {name}")
    return kind


def whole_message_shape(name: str, required: Sequence[str] = ()) -> Shape:
    """The message of a whole request or reply, which must be an object in JSON."""
    built_in = BUILT_IN_SHAPES.get(name)
    if built_in is None:
        return _MessageShape(message_named(name), required, {})
    if built_in.schema.get("type") == "object":
        return built_in
    raise ValueError(f"{name} is not an object in JSON; put it in a field of a message")


def shape_of(kind: type[Message]) -> Shape:
    return _SHAPES.get(kind) or _SHAPES.setdefault(kind, _MessageShape(kind, (), {}))


def write(shape: Shape, value: object, what: str) -> Any:
    """A wrong value on the way out is the module's fault."""
    try:
        return shape.write(value, 0)
    except Mismatch as mismatch:
        raise ModuleError("internal", f"{what} does not fit its message: {mismatch.describe('it')}") from None


def to_json(value: object, what: str) -> bytes:
    plain = write(shape_of(type(value)), value, what) if isinstance(value, Message) else value
    # Half a surrogate pair has no UTF-8, but has an escape in JSON.
    text = exact_json.dumps(plain)
    encoded = text.encode(errors="backslashreplace")
    if len(encoded) > MAX_MESSAGE_BYTES:
        limit = MAX_MESSAGE_BYTES // 2**20
        raise ModuleError("too_large", f"{what} is {len(encoded)} bytes, past the limit of {limit} MB")
    return encoded
