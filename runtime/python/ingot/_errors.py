"""The exceptions that stand for the command's exit statuses and the C interface's statuses."""


class IngotError(RuntimeError):
    """The base of every exception that ingot raises."""


class InputError(IngotError, ValueError):
    """An argument or a file was refused, and nothing changed."""


class UnsupportedError(IngotError):
    """A valid model uses something that ingot cannot compile."""


class UnavailableError(IngotError):
    """The machine lacks something: the compiler, a driver, the right GPU, memory or disk space."""


class FaultError(IngotError):
    """A kernel met bad data, such as an index out of range."""
