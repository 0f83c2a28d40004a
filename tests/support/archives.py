"""Projects as a release wrote them, kept in archives beside the tests."""

import tarfile
from pathlib import Path


def unpacked(name, folder, monkeypatch):
    """Each has its key in `test.key`."""
    with tarfile.open(Path(__file__).parents[1] / name) as archive:
        for member in archive:
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    monkeypatch.setenv("OPLOG_KEY_FILE", str(folder / "test.key"))
    return folder
