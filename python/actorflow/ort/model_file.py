"""The file that a session was opened on, which it may have to load again."""

import os
import weakref
from pathlib import Path

from . import errors


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


class ModelFile:
    """Keeps the file open, so that a later load gets the same model even if the path has moved on."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).absolute()
        try:
            self._descriptor = os.open(self._path, os.O_RDONLY)
        except OSError as error:
            raise errors.NoSuchFile(f"cannot open the model '{os.fspath(path)}': {error.strerror}") from None
        weakref.finalize(self, os.close, self._descriptor)
        self._opened = _version(os.fstat(self._descriptor))

    def source(self) -> Path | bytes:
        """Its path while that still leads to it, since external weights are found from there."""
        if _version(os.fstat(self._descriptor)) != self._opened:
            raise errors.Fail(
                f"'{self._path}' was overwritten while a session had it open, and the session must load it "
                "again; open a new session, or replace models by renaming"
            )
        if self._path.exists() and _version(self._path.stat()) == self._opened:
            return self._path
        return Path(f"/proc/self/fd/{self._descriptor}").read_bytes()
