"""A state file, and the durable note of what we last left in it, which tells a user's edit from a crash."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import msgspec

from oplog.errors import OplogError
from state.json_file import read_object
from state.project import Project


class _Note(msgspec.Struct):
    checkpoint: int
    digest: str


class _Notes(msgspec.Struct):
    log_id: str
    by_file: dict[str, _Note]


class StateFile:
    """The state that a project's runs keep in `name`, a path from the project."""

    def __init__(self, project: Project, name: str, log_id: str) -> None:
        self.path = project.folder / name
        self._project = project
        self.name = name
        self._log_id = log_id

    def read(self) -> dict[str, Any] | None:
        """The state, or None if there is no file."""
        return read_object(self.path, "state", blank_is_empty=True) if self.path.exists() else None

    @property
    def passed(self) -> int | None:
        """The last checkpoint that this file has reached or left behind; None if we have no note of it."""
        note = self._notes().by_file.get(self.name)
        return note.checkpoint if note else None

    @property
    def is_edited(self) -> bool:
        note = self._notes().by_file.get(self.name)
        return note is None or note.digest != self._digest()

    @property
    def is_empty(self) -> bool:
        return self._digest() in (_digest(None), _digest({}))

    def adopt(self, checkpoint: int) -> None:
        """Takes the file as it stands for the state at `checkpoint`."""
        self._note(_Note(checkpoint, self._digest()))

    def rewind(self, checkpoint: int, state: bytes | None) -> None:
        """The one way back, for a repair that the user has agreed to. With None the file stays as it is."""
        if state is not None:
            self._project.disk.replace(self.path.resolve(), _file_bytes(state))
        self.adopt(checkpoint)

    def recognise(self, later_states: Iterable[tuple[int, bytes]]) -> None:
        """A crash between writing the file and noting it looks like an edit, unless it holds one of these states."""
        if self.is_edited and self.path.is_file():
            content = self.path.read_bytes()
            reached = [number for number, state in later_states if _file_bytes(state) == content]
            if reached:
                self.adopt(reached[0])

    def advance(self, checkpoint: int, state: bytes | None) -> bool:
        """Writes a committed checkpoint's state; never backwards, and never over a user's edit, which gives False."""
        note = self._notes().by_file.get(self.name)
        if note is None or checkpoint <= note.checkpoint:
            return True
        wanted = note.digest if state is None else _digest(json.loads(state))
        # It holds the wanted state already if an earlier try failed before the note.
        is_ours = state is None or self._digest() in (note.digest, wanted)
        if state is not None and is_ours:
            self._project.disk.replace(self.path.resolve(), _file_bytes(state))
        self._note(_Note(checkpoint, wanted if is_ours else note.digest))
        return is_ours

    def _digest(self) -> str:
        try:
            return _digest(self.read())
        except OplogError:
            return "damaged"

    def _notes(self) -> _Notes:
        return _read_notes(self._project, self._log_id)

    def _note(self, note: _Note) -> None:
        notes = self._notes()
        if notes.by_file.get(self.name) != note:
            notes.by_file[self.name] = note
            self._project.disk.replace(self._project.state_notes, msgspec.json.encode(notes))


def noted_files(project: Project, log_id: str) -> dict[str, int]:
    """Every state file that this log's runs have used, with the last checkpoint that it has passed."""
    return {name: note.checkpoint for name, note in _read_notes(project, log_id).by_file.items()}


def _read_notes(project: Project, log_id: str) -> _Notes:
    try:
        notes = msgspec.json.decode(project.state_notes.read_bytes(), type=_Notes)
    except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
        # Without a note a file counts as the user's, which at worst fetches some rows again.
        return _Notes(log_id, {})
    return notes if notes.log_id == log_id else _Notes(log_id, {})


def _file_bytes(state: bytes) -> bytes:
    return state + b"\n"


def _digest(state: dict[str, Any] | None) -> str:
    """Of the value, so that saving the file with other spacing or line ends is no edit."""
    return hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest()
