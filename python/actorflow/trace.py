"""Reads trace files."""

import enum
import os
from typing import NamedTuple

import numpy as np

from . import _native
from .records import Array, as_text

# These mirror the file format in engine/trace/records.hpp.
Kind = enum.IntEnum(
    "Kind",
    "stage ready begin offer answer report schedule costs decision agreed failed submit start data resume finished dump flush close exchange share shared",  # noqa: E501
    start=0,
)
Role = enum.IntEnum("Role", "caller supervisor node dump collective", start=0)
MESSAGE = np.dtype(
    [
        *((name, "i8") for name in ("sent", "started", "finished")),
        ("step", "u8"),
        ("bytes", "i8"),
        ("run", "u8"),
        *((name, "u4") for name in ("sender", "receiver", "label")),
        ("rank", "u2"),
        ("kind", "u1"),
        ("thread", "u1"),
    ]
)


class Actor(NamedTuple):
    role: Role
    graph: int
    lane: int
    name: str
    op: str
    rank: int


class Trace(NamedTuple):
    """`messages` is an array of `MESSAGE` records in the order of their handlers. Times are nanoseconds."""

    actors: dict[int, Actor]
    labels: dict[int, str]
    messages: Array
    is_truncated: bool


def read_trace(path: str | os.PathLike[str]) -> Trace:
    records, labels, messages, is_truncated = _native.read_trace(path)
    actors = {
        key: Actor(Role(role), graph, lane, as_text(name), as_text(op), rank)
        for key, role, graph, lane, name, op, rank in records
    }
    texts = {key: as_text(label) for key, label in labels.items()}
    return Trace(actors, texts, np.frombuffer(messages, MESSAGE), is_truncated)
