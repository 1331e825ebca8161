"""What all the sessions of a process share: one engine, its trace and a seed."""

import os
import secrets
import tempfile
import threading
import time
from pathlib import Path

from ..engine import Engine
from ..profiling import profile
from . import errors

_lock = threading.Lock()
_engine: Engine | None = None
_threads = 0
_seed: int | None = None


def is_current(engine: Engine) -> bool:
    """False for a parent's engine, in the child of a fork."""
    return engine is _engine


def shared_engine() -> Engine:
    """The engine of every session, which starts with the first. Models of your own may load on it too."""
    global _engine
    with _lock:
        if _engine is None:
            _engine = Engine(_threads)
        return _engine


def _forget_engine() -> None:
    """The child of a fork starts its own."""
    global _engine, _lock
    _engine, _lock = None, threading.Lock()


os.register_at_fork(after_in_child=_forget_engine)


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """Sets the engine's threads, before the first session. With 0, it uses the cores that it may."""
    global _threads
    with _lock:
        if _engine is not None and intra_op_num_threads not in (_threads, _engine.threads):
            raise errors.Fail(f"a session has already started the engine, with {_engine.threads} threads")
        _threads = intra_op_num_threads


def set_seed(seed: int, /) -> None:
    """Seeds the random operators of the sessions that are made from here on."""
    global _seed
    _seed = seed % 2**64


def next_seed() -> int:
    return secrets.randbits(64) if _seed is None else _seed


class Profiling:
    """One session's share in the engine's trace, which is recorded while any session asks for a profile."""

    _count = 0
    _folder: tempfile.TemporaryDirectory[str]

    def __init__(self, prefix: str) -> None:
        self.start_time_ns = time.time_ns()
        self._engine = shared_engine()
        self._file = f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}_{self.start_time_ns % 10**9:09}.json"
        with _lock:
            if Profiling._count == 0:
                Profiling._folder = tempfile.TemporaryDirectory(prefix="actorflow-")
                self._engine.start_trace(self._trace())
            Profiling._count += 1

    def end(self) -> str:
        """Writes the Chrome trace format, and returns the file's name."""
        with _lock:
            Profiling._count -= 1
            try:
                if Profiling._count == 0:
                    self._engine.stop_trace()
                self._engine.flush()
                profile(self._trace()).write_chrome(self._file)
            finally:
                if Profiling._count == 0:
                    Profiling._folder.cleanup()
        return self._file

    @staticmethod
    def _trace() -> Path:
        return Path(Profiling._folder.name, "sessions.trace")
