"""The errors that Freshet raises. Each message gives a cause and a remedy."""


class FreshetError(Exception):
    """Base of Freshet's own errors. Running out of memory raises the built-in MemoryError."""


class ModelError(FreshetError, ValueError):
    """A model can't be found, read or run exactly."""


class StructureError(FreshetError, ValueError):
    """A structure can't be evaluated."""


class DeviceError(FreshetError, RuntimeError):
    """The requested device can't be used."""
