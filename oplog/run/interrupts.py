"""Ctrl-C during a run. The first stops the source; the second stops the wait for the loader."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from oplog.run.console import Console
from oplog.sink.failure import INTERRUPTED

if TYPE_CHECKING:
    from oplog.sink.intake import Intake


class Interrupts:
    def __init__(self, console: Console) -> None:
        self.count = 0
        self.intake: Intake | None = None
        self.is_source_running = False
        self._console = console

    @contextmanager
    def handled(self) -> Iterator[None]:
        """Unless the program has a handler of its own, or this is not its main thread."""
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, lambda number, frame: self._handle())
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def say_what_follows(self) -> None:
        text = "committing the checkpoints already logged; press Ctrl-C again to leave them for the next run"
        self._console.say("WARNING", text)

    def _handle(self) -> None:
        self.count += 1
        if self.intake and self.is_source_running:
            self.intake.stop(INTERRUPTED)  # In case the source swallows KeyboardInterrupt.
        if self.intake and self.intake.writing_thread == threading.get_ident():
            return  # Never halfway through a frame: the source's next call raises instead.
        if self.is_source_running or self.count > 1:
            raise KeyboardInterrupt
        # A signal handler must not print, since it may have interrupted a print.
        threading.Thread(target=self.say_what_follows).start()
