"""Ctrl-C, SIGTERM or SIGHUP during a run. The first stops the source; the second stops the wait for the loader."""

import threading
from contextlib import AbstractContextManager
from signal import Signals
from typing import TYPE_CHECKING

from oplog.run.console import Console
from oplog.signals import handling_signals, interrupt_for
from oplog.sink.failure import Failure, interrupted_by

if TYPE_CHECKING:
    from oplog.sink.intake import Intake


class Interrupts:
    def __init__(self, console: Console) -> None:
        self.count = 0
        self.signal = Signals.SIGINT
        self.intake: Intake | None = None
        self.is_source_running = False
        self._console = console

    @property
    def failure(self) -> Failure:
        return interrupted_by(self.signal)

    def handled(self) -> AbstractContextManager[None]:
        return handling_signals(self._handle)

    def say_what_follows(self) -> None:
        again = "press Ctrl-C again" if self.signal == Signals.SIGINT else "press Ctrl-C or send SIGTERM"
        text = f"committing the checkpoints already logged; {again} to leave them for the next run"
        self._console.say("WARNING", text)

    def _handle(self, received: Signals) -> None:
        if not self.count:
            self.signal = received
        elif received.name == "SIGHUP":  # A closing terminal and its shell each send one.
            return
        self.count += 1
        if self.intake and self.is_source_running:
            self.intake.stop(self.failure)  # In case the source swallows KeyboardInterrupt.
        if self.intake and self.intake.writing_thread == threading.get_ident():
            return  # Never halfway through a frame: the source's next call raises instead.
        if self.is_source_running or self.count > 1:
            raise interrupt_for(self.signal)
        # A signal handler must not print, since it may have interrupted a print.
        threading.Thread(target=self.say_what_follows).start()
