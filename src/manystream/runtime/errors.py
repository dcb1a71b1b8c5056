"""The exceptions that a user can act on. Each message names the cause and a remedy."""


class ManystreamError(Exception):
    """Base of every error that manystream raises on purpose."""


class InputError(ManystreamError):
    """A file or text cannot be read or used."""


class DataError(InputError, ValueError):
    """Data given as Python objects cannot be used."""


class OutputError(ManystreamError):
    """A file cannot be written."""


class OptionError(ManystreamError, ValueError):
    """An option has a value that cannot work."""


class DeviceError(ManystreamError):
    """The device is missing, or out of memory."""


class ClusterError(ManystreamError):
    """Spark is missing, cannot run the job, or keeps failing."""


class DivergenceError(ManystreamError):
    """Training's loss blew up."""


def require_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    """Raise OptionError unless the value of the option `name` is one of `choices`."""
    if value not in choices:
        raise OptionError(f"{name} cannot be {value!r}; choose one of {', '.join(choices)}")


def require_range(name: str, value: float | None, low: float, high: float) -> None:
    """Raise OptionError unless the value of the option `name` is None, or from `low` to `high` inclusive."""
    if value is not None and not low <= value <= high:
        raise OptionError(f"{name} cannot be {value}; give a number from {low:,} to {high:,}")
