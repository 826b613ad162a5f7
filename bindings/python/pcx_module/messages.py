"""What the generated `_pb2` files are made of. A message reads and writes as protobuf's own do."""

from __future__ import annotations

import enum
import keyword
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, dataclass_transform

#: Every generated message and enum, by its full name.
TYPES: dict[str, type[Message] | type[Enum]] = {}
#: Every unary RPC, by its path.
RPCS: dict[str, Rpc] = {}


@dataclass(frozen=True)
class Rpc:
    request: str
    reply: str
    description: str


class Enum(enum.IntEnum):
    def __init_subclass__(cls, full_name: str = "") -> None:
        TYPES[full_name] = cls

    @classmethod
    def Name(cls, number: int) -> str:
        return proto_name(cls(number).name)

    @classmethod
    def Value(cls, name: str) -> Self:
        return cls[f"{name}_" if keyword.iskeyword(name) else name]


def proto_name(attribute: str) -> str:
    """A name that Python keeps for itself, such as `from`, is generated with `_` after it."""
    return attribute[:-1] if attribute.endswith("_") and keyword.iskeyword(attribute[:-1]) else attribute


class Repeated(list[Any]):
    """A repeated field that was not given."""

    def __init__(self, item: str) -> None:
        self._item = item

    def add(self, **values: Any) -> Any:
        self.append(TYPES[self._item](**values))
        return self[-1]


@dataclass
class Field:
    json_name: str
    #: A scalar's name, or the full name of a message or an enum.
    type: str
    #: What it reads as when it was not given. A type is called for a new, empty value.
    zero: Any
    holds: Literal["one", "optional", "list", "map"]
    oneof: str
    description: str
    name: str = ""

    def __set_name__(self, _owner: object, name: str) -> None:
        self.name = name

    def __get__(self, message: Message | None, _owner: object = None) -> Any:
        """Reached only while the message has no value of its own."""
        if message is None:
            return self
        empty: Any
        if self.holds in ("list", "map"):
            empty = Repeated(self.type) if self.holds == "list" else {}
        elif self.zero is Enum or self.zero is Message:
            kind = TYPES[self.type]
            if issubclass(kind, Enum):
                return next(iter(kind))
            empty = kind()
        elif isinstance(self.zero, type):
            empty = self.zero()
        else:
            return self.zero
        # Kept, so that `reply.lines.append(...)` and `reply.buyer.name = ...` take effect.
        return vars(message).setdefault(f"?{self.name}", empty)


def field(
    json_name: str,
    type: str,
    zero: Any,
    holds: Literal["one", "optional", "list", "map"] = "one",
    oneof: str = "",
    description: str = "",
) -> Any:
    return Field(json_name, type, zero, holds, oneof, description)


@dataclass_transform(kw_only_default=True)
class Message:
    __fields__: ClassVar[dict[str, Field]]

    def __init_subclass__(cls, full_name: str = "") -> None:
        if full_name:
            cls.__fields__ = {name: value for name, value in vars(cls).items() if isinstance(value, Field)}
            TYPES[full_name] = cls

    def __init__(self, /, **values: Any) -> None:
        for name, value in values.items():
            if value is not None or name not in self.__fields__:
                setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        own = self.__fields__.get(name)
        if own is None:
            raise AttributeError(f"{type(self).__name__} has no field {name}; it has: {', '.join(self.__fields__)}")
        if own.oneof:
            self.ClearField(own.oneof)
        vars(self)[name] = value

    def HasField(self, name: str) -> bool:
        return any(each.name in given(self) for each in self._named(name))

    def WhichOneof(self, oneof: str) -> str | None:
        return next((each.name for each in self._named(oneof) if each.name in given(self)), None)

    def ClearField(self, name: str) -> None:
        for each in self._named(name):
            vars(self).pop(each.name, None)
            vars(self).pop(f"?{each.name}", None)

    def _named(self, name: str) -> list[Field]:
        fields = [each for each in self.__fields__.values() if name in (each.name, each.oneof)]
        if not fields:
            raise ValueError(f"{type(self).__name__} has no field or oneof {name}")
        return fields

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Message) or type(other) is not type(self):
            return NotImplemented
        mine, theirs = given(self), given(other)
        return all(
            getattr(self, name) == getattr(other, name)
            and (self.__fields__[name].holds != "optional" or (name in mine) == (name in theirs))
            for name in mine.keys() | theirs.keys()
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in given(self).items())})"


def given(message: Message) -> dict[str, Any]:
    """The fields that were set, or were read as empty and then filled."""
    own = vars(message)
    filled = {
        name[1:]: value
        for name, value in own.items()
        if name[0] == "?" and (given(value) if isinstance(value, Message) else value)
    }
    return filled | {name: value for name, value in own.items() if name[0] != "?"}


class Empty(Message, full_name="google.protobuf.Empty"):
    pass
