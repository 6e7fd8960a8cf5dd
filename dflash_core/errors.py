"""The errors that users see as plain messages. Anything else is a bug."""


class LensError(Exception):
    """A failure whose message names the cause and what to do."""


class InputError(LensError):
    """A file, path or value cannot be read or used."""


class RunError(LensError):
    """A run failed on input that was usable."""


class ActivationError(RunError):
    """A model's activations are not finite. Its weights may be the cause."""
