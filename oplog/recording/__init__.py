"""Records what a source answers to a connector, and replays the connector on those answers with no source."""

from pathlib import Path


def stage_of(project: Path, name: str) -> Path:
    """The project in which a recording's runs take place, apart from the connector's own."""
    return project / ".replays" / name
