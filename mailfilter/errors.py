"""Faults that a person can mend. Each prints as one line, never as a traceback."""


class UserError(Exception):
    """Bad input, settings or surroundings. The text names the cause and the fix."""


def printable(text: object) -> str:
    """Escape what could start a new line or steer a terminal."""
    line = str(text)
    if line.isprintable():
        return line
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in line)


def cause(error: BaseException) -> str:
    """Say in one line why something failed."""
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    elif isinstance(error, UserError):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error}".removesuffix(": ")
    return printable(text)
