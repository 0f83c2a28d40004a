"""The error of this package, which imports no other of ours."""


class ProjectError(Exception):
    """A project's files cannot be used as they are. The message names the file, the cause and the next step."""
