"""Finds and reads a model's file."""

import os
import stat

from freshet.errors import ModelError
from freshet.graph.content import Content, content_of
from freshet.models import named_models

_MOST_FILE_BYTES = 16 << 30  # UMA-M has two sets of 1.4 billion weights


def model_path(source: str | os.PathLike[str]) -> str:
    """The file at `source` or, if there is none, that of the published model of this name, downloaded if need be."""
    name = os.fspath(source)
    path = os.path.expanduser(name)
    return os.fspath(named_models.fetch(name)) if not os.path.isfile(path) and named_models.is_name(name) else path


def read_file(path: str, name: str) -> Content:
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
                raise ModelError(f"{name} is a device. Give the path of a model file.")
            if status.st_size > _MOST_FILE_BYTES:
                raise ModelError(
                    f"{name} has {status.st_size >> 20:,} MiB, and a model file may have {_MOST_FILE_BYTES >> 20:,}. "
                    "Check that it is the right file."
                )
            return content_of(file, name)
    except FileNotFoundError:
        raise ModelError(
            f"The model {name!r} was not found: there is no file {os.path.abspath(path)}. {named_models.hint(name)}"
        ) from None
    except IsADirectoryError:
        raise ModelError(f"{name} is a folder. Give the path of the model file itself.") from None
    except OSError as error:
        raise ModelError(f"The model {name} can't be read: {error.strerror}.") from None
