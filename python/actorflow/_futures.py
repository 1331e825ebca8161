"""Futures for submitted runs. One thread settles them all, so the engine's threads never wait for the GIL."""

import atexit
import itertools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future

from . import _native
from .errors import Error
from .records import Result

Stop = Callable[[], None]


class _Run(Future[Result]):
    """Stays pending until the run ends, since a future that is marked as running cannot be cancelled."""

    def __init__(self, model: _native.Model) -> None:
        super().__init__()
        self._model: _native.Model | None = model  # Dropping an engine's last model would cancel the run.
        self._stop: Stop = lambda: None

    def cancel(self) -> bool:
        self._stop()
        return super().cancel()

    def _settle(self, completion: _native.Completion) -> None:
        if self.set_running_or_notify_cancel():
            try:
                result = completion.result()
            except Exception as error:
                self.set_exception(error.with_traceback(None))
            else:
                self.set_result(result)
        self._model = None


class _Collector:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """The child of a fork has neither the thread nor the runs."""
        self._runs: dict[int, _Run] = {}
        self._tickets = itertools.count(1)
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._collect, name="actorflow futures", daemon=True)
        self._is_closing = False

    def launch(self, model: _native.Model, start: Callable[[int], Stop]) -> Future[Result]:
        """Calls `start` with a new ticket, and returns the future of the completion that will bear it."""
        run = _Run(model)
        with self._lock:
            if self._is_closing:
                raise Error("a run cannot be submitted while the interpreter exits")
            if self._thread.ident is None:
                self._thread.start()
            ticket = next(self._tickets)
            self._runs[ticket] = run
        try:
            run._stop = start(ticket)
        except BaseException:
            self._runs.pop(ticket, None)
            if self._is_closing:
                _native.post_empty_completion()
            raise
        if self._is_closing:
            run.cancel()
        return run

    def close(self) -> None:
        """Cancels the runs in flight, and waits for them to stop."""
        with self._lock:
            self._is_closing = True
        if self._thread.is_alive():
            for run in self._runs.copy().values():
                run.cancel()
            _native.post_empty_completion()
            self._thread.join()

    def _collect(self) -> None:
        while self._runs or not self._is_closing:
            self._settle(_native.next_completion())

    def _settle(self, completion: _native.Completion) -> None:
        if run := self._runs.pop(completion.ticket, None):
            run._settle(completion)


_collector = _Collector()
atexit.register(_collector.close)
os.register_at_fork(after_in_child=_collector.reset)
launch = _collector.launch
