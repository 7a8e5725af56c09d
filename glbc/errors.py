"""The one error that a command reports in a line, with no traceback."""


class SetupError(Exception):
    """A setting, credential or state of the cluster keeps a command from running."""
