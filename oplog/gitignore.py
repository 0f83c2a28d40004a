"""Whether a `.gitignore` covers a file. Git is not asked, since the project need not be a repository yet."""

import os
from collections.abc import Iterable
from pathlib import Path


def is_ignored(file: Path, folders: Iterable[Path]) -> bool:
    """`folders` are those above the file whose rules count, nearest first. The first that mentions it decides."""
    from pathspec import GitIgnoreSpec  # Slow to import, and most runs never ask.

    for folder in folders:
        if os.access(rules := folder / ".gitignore", os.R_OK) and rules.is_file():
            lines = rules.read_text("utf-8-sig", errors="replace").splitlines()
            try:
                verdict = GitIgnoreSpec.from_lines(lines).check_file(file.relative_to(folder)).include
            except ValueError:  # A pattern that makes no sense.
                return False
            if verdict is not None:
                return verdict
    return False


def folders_that_git_reads(file: Path) -> Iterable[Path]:
    """Those above the file, as far up as the top of its repository."""
    for folder in file.parents:
        yield folder
        if (folder / ".git").exists():
            return
