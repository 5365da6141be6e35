"""Reading the program of a version-1 network, without JAX's deserializer.

Such a file holds the flatbuffer that ``jax.export`` wrote in JAX 0.10 to 0.12. The numbers here are
from that schema, and stay as they are whatever later becomes of it.
"""

from __future__ import annotations

import struct

from named_axis.recording.array_types import ArrayType
from named_axis.recording.program import Module, Program

# The fields of the table "Exported".
_PLATFORMS = 9
_BYTECODE = 13
_CALLING_CONVENTION = 14
_KEPT = 15
_NEEDS_REFINEMENT = 16
_GRADIENT = 17
_DEVICES = 18
_TYPES = 19
_INPUT_TYPES = 22
_OUTPUT_TYPES = 23
_JAX_VERSION = 26

# The fields of the table "AbstractValue".
_SHAPE = 1
_DTYPE = 2
_WEAK = 4

# The enum "DType", in order.
_DTYPES = """
    bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64
    complex128 bfloat16 int4 uint4 float8_e4m3b11fnuz float8_e4m3fn float8_e4m3fnuz float8_e5m2
    float8_e5m2fnuz float0 float8_e4m3 float8_e3m4 float8_e8m0fnu float4_e2m1fn key:threefry2x32
    key:rbg key:unsafe_rbg
""".split()  # noqa: SIM905


def read_program(flatbuffer: bytes) -> Program:
    """The program and its gradient. The bytecode is as it was stored."""
    try:
        root = _Table(flatbuffer, struct.unpack_from("<I", flatbuffer)[0])
        types = [_array_type(each) for each in root.tables(_TYPES)]
        gradient = root.table(_GRADIENT)
        return Program(
            inputs=tuple(types[i] for i in root.numbers(_INPUT_TYPES, "I")),
            outputs=tuple(types[i] for i in root.numbers(_OUTPUT_TYPES, "I")),
            platforms=tuple(root.strings(_PLATFORMS)),
            forward=_module(root),
            gradient=None if gradient is None else _module(gradient),
            jax_version=root.data(_JAX_VERSION).decode() or None,
        )
    except struct.error:
        raise ValueError("its program points beyond its own end") from None


def _module(exported: _Table) -> Module:
    return Module(
        bytecode=exported.data(_BYTECODE),
        kept=exported.numbers(_KEPT, "H"),
        needs_refinement=bool(exported.number(_NEEDS_REFINEMENT, "B")),
        devices=exported.number(_DEVICES, "I"),
        calling_convention=exported.number(_CALLING_CONVENTION, "H"),
    )


def _array_type(aval: _Table) -> ArrayType:
    fields = {
        "dtype": _DTYPES[aval.number(_DTYPE, "B")],
        "shape": [int(extent) if extent.isdecimal() else extent for extent in aval.strings(_SHAPE)],
        "weak": bool(aval.number(_WEAK, "B")),
    }
    return ArrayType.parse(fields)


class _Table:
    """A flatbuffer table. A field that is absent reads as zero, empty or None.

    ``code`` is the letter that ``struct`` has for a type of number. Every read is checked against
    the end of the buffer, which the ``flatbuffers`` package does not do for strings.
    """

    def __init__(self, buffer: bytes, start: int) -> None:
        self._buffer = buffer
        self._start = start

    def number(self, field: int, code: str) -> int:
        position = self._position(field)
        return 0 if position is None else self._read(code, position)

    def table(self, field: int) -> _Table | None:
        position = self._position(field)
        return None if position is None else _Table(self._buffer, self._follow(position))

    def data(self, field: int) -> bytes:
        position = self._position(field)
        return b"" if position is None else self._data_at(position)

    def numbers(self, field: int, code: str) -> tuple[int, ...]:
        return tuple(self._read(code, at) for at in self._elements(field, struct.calcsize(code)))

    def tables(self, field: int) -> list[_Table]:
        return [_Table(self._buffer, self._follow(at)) for at in self._elements(field, 4)]

    def strings(self, field: int) -> list[str]:
        return [self._data_at(at).decode() for at in self._elements(field, 4)]

    def _read(self, code: str, position: int) -> int:
        if position < 0:
            raise struct.error
        value: int = struct.unpack_from("<" + code, self._buffer, position)[0]
        return value

    def _follow(self, position: int) -> int:
        return position + self._read("I", position)

    def _position(self, field: int) -> int | None:
        """Where a field is. A table starts with the way back to a list of its fields' offsets."""
        offsets = self._start - self._read("i", self._start)
        slot = 4 + 2 * field
        offset = self._read("H", offsets + slot) if slot < self._read("H", offsets) else 0
        return self._start + offset if offset else None

    def _vector_at(self, position: int, item_size: int) -> range:
        """The positions of the items of the vector that is referred to at ``position``."""
        start = self._follow(position) + 4
        end = start + item_size * self._read("I", start - 4)
        if end > len(self._buffer):
            raise struct.error
        return range(start, end, item_size)

    def _elements(self, field: int, item_size: int) -> range:
        position = self._position(field)
        return range(0) if position is None else self._vector_at(position, item_size)

    def _data_at(self, position: int) -> bytes:
        span = self._vector_at(position, 1)
        return self._buffer[span.start : span.stop]
