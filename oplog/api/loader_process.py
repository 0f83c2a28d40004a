"""Carries messages to the loader's process, and from it."""

import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol
from weakref import WeakSet

import msgspec

from oplog.api.loader_start import loader_for
from replay.messages import Failed, Finish, Finished, Ready, Reply, Request, Start, Wake

_WAKE = msgspec.json.encode(Wake()) + b"\n"
# Windows delivers no Ctrl-C to a thread that waits without a timeout.
_POLL_SECONDS = 0.5


class LoaderLink(Protocol):
    """Replies other than those that these methods return go to `on_reply`, from any thread."""

    on_reply: Callable[[Reply], None]

    def start(self, request: Start) -> None: ...
    def wait_until_ready(self) -> Ready | Failed: ...
    def wake(self) -> None: ...
    def finish(self) -> Finished | None: ...
    def close(self) -> None: ...


class LoaderProcess:
    def __init__(self, project: Path) -> None:
        self.on_reply: Callable[[Reply], None] = lambda reply: None
        self._process = loader_for(project)
        self._answers: queue.SimpleQueue[Ready | Failed] = queue.SimpleQueue()
        self._is_ready = False
        self._finished: Finished | None = None
        self._listener = threading.Thread(target=self._listen, name="oplog-loader", daemon=True)
        self._listener.start()
        _running.add(self)

    def start(self, request: Start) -> None:
        self._send(request)

    def wait_until_ready(self) -> Ready | Failed:
        while True:
            with suppress(queue.Empty):
                return self._answers.get(timeout=_POLL_SECONDS)

    def wake(self) -> None:
        self._write(_WAKE)

    def finish(self) -> Finished | None:
        """Waits for every logged checkpoint. None if the loader died."""
        self._send(Finish())
        while self._listener.is_alive():
            self._listener.join(_POLL_SECONDS)
        return self._finished

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._listener.join()
        self.drop_pipe()

    def drop_pipe(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()

    def _send(self, request: Request) -> None:
        self._write(msgspec.json.encode(request) + b"\n")

    def _write(self, line: bytes) -> None:
        assert self._process.stdin
        with suppress(OSError):  # The listener reports a loader that is gone.
            while line:
                line = line[self._process.stdin.write(line) :]

    def _listen(self) -> None:
        assert self._process.stdout
        decoder: msgspec.json.Decoder[Reply] = msgspec.json.Decoder(Reply)
        with self._process.stdout as pipe, open(pipe.fileno(), "rb", closefd=False) as lines:
            for reply in (decoder.decode(line) for line in lines if line.endswith(b"}\n")):
                if isinstance(reply, Finished):
                    self._finished = reply
                    return
                self._deliver(reply)
        self._deliver(Failed(f"the loader's process ended early (exit status {self._process.wait()})", may_pass=True))

    def _deliver(self, reply: Reply) -> None:
        if isinstance(reply, Ready | Failed) and not self._is_ready:
            self._is_ready = isinstance(reply, Ready)
            self._answers.put(reply)
        else:
            self.on_reply(reply)


_running: "WeakSet[LoaderProcess]" = WeakSet()


def _drop_inherited_pipes() -> None:
    """The loader exits when its input closes, so a worker that the connector forks must not hold that open."""
    for loader in _running:
        loader.drop_pipe()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_inherited_pipes)
