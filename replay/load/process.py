"""The loader's process. Requests come as lines of JSON on standard input, and replies go out the same way."""

import logging
import os
import queue
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import BinaryIO, TypeVar

import msgspec

from oplog.log.cipher import key_from_environment
from oplog.masking import Mask
from replay.load.follower import Follower
from replay.load.messages import Committed, Failed, Finish, Finished, Ready, Reply, Request, Said, Start, Wake
from replay.load.retry import LAST_WAITS_SECONDS, growing_waits
from state.project import Project

_Result = TypeVar("_Result", bound=Ready | Failed | None)


class Worker:
    def __init__(self, requests: BinaryIO, replies: BinaryIO) -> None:
        self._replies = replies
        self._starts: queue.SimpleQueue[Start | Finish] = queue.SimpleQueue()
        self._woken = threading.Event()
        self._finishing = threading.Event()
        self._mask = Mask({})
        self._progress = 0
        threading.Thread(target=self._listen, args=[requests], daemon=True).start()

    def serve(self) -> None:
        follower = None
        try:
            while isinstance(request := self._starts.get(), Start):
                follower = follower or self._follower(request)
                self._send(answer := self._with_last_waits(follower.start))
                if isinstance(answer, Ready):
                    self._follow(follower)
                    break
        except Exception:
            self._send(Failed(f"the loader failed, which is a fault in oplog:\n{traceback.format_exc()}"))
        self._send(follower.finish() if follower else Finished(0, [], ""))

    def _follower(self, request: Start) -> Follower:
        self._mask = Mask({f"secret {place}": secret for place, secret in enumerate(request.destination.secrets)})
        self._project = Project(request.project)
        # Held until we exit, so that the run after a killed one waits for us.
        self._project.loader_lock.acquire(wait_seconds=10)
        return Follower(request, self._project, key_from_environment(), self._send, self._finishing.wait)

    def _follow(self, follower: Follower) -> None:
        waits = growing_waits()
        while not self._finishing.is_set():
            self._woken.clear()
            failed = follower.follow()
            if failed is None:
                waits = growing_waits()
                if not self._finishing.is_set():
                    self._woken.wait()
            elif failed.may_pass:
                self._warn(failed, seconds := next(waits))
                self._finishing.wait(seconds)
            else:
                self._send(failed)
                return
        if failed := self._with_last_waits(follower.follow):
            self._send(failed)

    def _with_last_waits(self, step: Callable[[], _Result]) -> _Result:
        """Gives up only after several failures with no commit between them."""
        waits, progress = iter(LAST_WAITS_SECONDS), self._progress
        while isinstance(result := step(), Failed) and result.may_pass:
            if progress != self._progress:
                waits = iter(LAST_WAITS_SECONDS)
            if (seconds := next(waits, None)) is None:
                break
            self._warn(result, seconds)
            progress = self._progress
            time.sleep(seconds)
        return result

    def _warn(self, failed: Failed, seconds: float) -> None:
        self._send(Said("WARNING", f"{failed.message} (the log keeps the rows; trying again in {seconds:g} s)"))

    def _send(self, reply: Reply) -> None:
        if isinstance(reply, Said):
            reply.text = self._mask(reply.text)
        elif isinstance(reply, Committed):
            self._progress += 1
        elif isinstance(reply, Failed):
            reply.message = self._mask(reply.message)
        try:
            self._replies.write(msgspec.json.encode(reply) + b"\n")
            self._replies.flush()
        except OSError:
            os._exit(1)

    def _listen(self, requests: BinaryIO) -> None:
        decoder: msgspec.json.Decoder[Request] = msgspec.json.Decoder(Request)
        try:
            for request in map(decoder.decode, requests):
                if isinstance(request, Finish):
                    self._finishing.set()
                if not isinstance(request, Wake):
                    self._starts.put(request)
                self._woken.set()
        finally:
            os._exit(1)  # Our parent is gone, or wants us gone. A commit cut short rolls back.


def main() -> None:
    # What libraries print or log must neither pass for a reply nor show a credential.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    logging.disable()
    Worker(sys.stdin.buffer, replies).serve()
    os._exit(0)
