"""The errors that users see as plain messages. Anything else is a bug."""


class LensError(Exception):
    """A failure whose message names the cause and what to do."""

    def __init__(self, message: str, flag: str | None = None) -> None:
        """`flag` is the command line's for what the message ends on. A page shows the message alone."""
        super().__init__(message)
        self.flag = flag


class InputError(LensError):
    """A file, path or value cannot be read or used."""


class LimitError(InputError):
    """An input is past a stated limit, so reading more of it cannot help."""


class PickleError(InputError):
    """A checkpoint is a pickle that torch's restricted loader cannot list."""


class RunError(LensError):
    """A run failed on input that was usable."""


class ActivationError(RunError):
    """A model's activations are not finite. Its weights may be the cause."""
