"""The server's side of one gRPC stream. The node agent opens no other, so little of HTTP/2 (RFC 9113) is needed."""

import struct
import threading
from collections.abc import Iterator

_DATA, _HEADERS, _RST_STREAM, _SETTINGS, _PING, _GOAWAY, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
_ACK = _END_STREAM = 1
_END_HEADERS = 4
_INITIAL_WINDOW_SIZE = 4
_CONNECTION, _STREAM = 0, 1

_PREFACE_BYTES = 24
_DEFAULT_WINDOW_BYTES = 65_535
_DEFAULT_FRAME_BYTES = 16_384
_WINDOW_BYTES = 4 * 2**20
#: `:status: 200` and `content-type: application/grpc`, from HPACK's static table.
_RESPONSE_HEADERS = b"\x88\x0f\x10\x10application/grpc"
#: gRPC's: a flag for compression, and a length.
_PREFIX = struct.Struct(">BI")


class Stream:
    """One thread reads `messages`, and must not `send`: it is the one that hears when there is room."""

    def __init__(self, descriptor: int) -> None:
        self._input = open(descriptor, "rb", closefd=False)  # noqa: SIM115
        self._output = open(descriptor, "wb", closefd=False)  # noqa: SIM115
        self._writing = threading.Lock()
        self._sending = threading.Lock()
        self._room_grew = threading.Condition()
        #: The stream has none until the agent has opened it.
        self._room = {_CONNECTION: _DEFAULT_WINDOW_BYTES, _STREAM: 0}
        self._initial_room = _DEFAULT_WINDOW_BYTES

    def send(self, messages: list[bytes]) -> None:
        rest = memoryview(b"".join([part for each in messages for part in (_PREFIX.pack(0, len(each)), each)]))
        with self._sending:
            while rest:
                with self._room_grew:
                    while (size := min(len(rest), _DEFAULT_FRAME_BYTES, *self._room.values())) <= 0:
                        self._room_grew.wait()
                    for window in self._room:
                        self._room[window] -= size
                self._write(_DATA, 0, _STREAM, rest[:size])
                rest = rest[size:]

    def messages(self) -> Iterator[memoryview]:
        """Ends when the agent hangs up."""
        held = bytearray()
        unacknowledged = 0
        for data in self._data():
            held += data
            unacknowledged += len(data)
            if unacknowledged >= _WINDOW_BYTES // 2:
                for window in (_CONNECTION, _STREAM):
                    self._write_aside(_WINDOW_UPDATE, 0, window, unacknowledged.to_bytes(4))
                unacknowledged = 0
            while len(held) >= _PREFIX.size and len(held) >= (end := _PREFIX.size + _PREFIX.unpack_from(held)[1]):
                whole, held = held, held[end:]
                yield memoryview(whole)[_PREFIX.size : end]

    def _data(self) -> Iterator[bytes]:
        self._input.read(_PREFACE_BYTES)
        self._write(_SETTINGS, 0, _CONNECTION, struct.pack(">HI", _INITIAL_WINDOW_SIZE, _WINDOW_BYTES))
        self._write(_WINDOW_UPDATE, 0, _CONNECTION, _WINDOW_BYTES.to_bytes(4))
        while len(head := self._input.read(9)) == 9:
            kind, flags, stream = struct.unpack_from(">BBI", head, 3)
            payload = self._input.read(int.from_bytes(head[:3]))
            if kind in (_RST_STREAM, _GOAWAY) or (kind == _DATA and flags & _END_STREAM):
                return
            if kind == _DATA:
                yield payload
            elif kind == _HEADERS:
                self._write(_HEADERS, _END_HEADERS, _STREAM, _RESPONSE_HEADERS)
                self._grow(_STREAM, self._initial_room)
            elif kind == _WINDOW_UPDATE:
                self._grow(stream, int.from_bytes(payload))
            elif kind == _SETTINGS and not flags & _ACK:
                # The agent sends its settings once, before it opens the stream.
                settings = dict(struct.iter_unpack(">HI", payload))
                self._initial_room = settings.get(_INITIAL_WINDOW_SIZE, self._initial_room)
                self._write(_SETTINGS, _ACK, _CONNECTION, b"")
            elif kind == _PING and not flags & _ACK:
                self._write_aside(_PING, _ACK, _CONNECTION, payload)

    def _grow(self, window: int, size: int) -> None:
        with self._room_grew:
            self._room[window] += size
            self._room_grew.notify()

    def _write_aside(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        """The agent reads nothing while its own write is stuck, so the reading thread must never wait to write."""
        threading.Thread(target=self._write, args=(kind, flags, stream, payload), daemon=True).start()

    def _write(self, kind: int, flags: int, stream: int, payload: bytes | memoryview) -> None:
        with self._writing:
            self._output.write(len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload)
            self._output.flush()
