"""Where a log is: in a project, or in a folder of its own."""

import os
from pathlib import Path

from oplog.log.cipher import key_from_environment
from oplog.log.reader import Log
from state.disk import Disk
from state.project import Project

PathText = str | os.PathLike[str]


def log_at(project: PathText, log: PathText | None) -> Log:
    return Log(Project(project).log if log is None else Path(log).resolve(), Disk(), key_from_environment())


def is_running(log: Log) -> bool:
    project = project_of(log)
    return project is not None and project.is_running


def project_of(log: Log) -> Project | None:
    """None for a log that was copied out of its project."""
    project = Project(log.folder.parent.parent)
    return project if project.log == log.folder else None
