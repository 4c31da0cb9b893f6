"""What tells a file from its sister models, for the names whose hash is not known."""

from dataclasses import dataclass

from freshet.errors import ModelError


@dataclass(frozen=True)
class Architecture:
    layers: int
    lmax: int
    heads: int

    def __str__(self) -> str:
        return f"{self.layers} layers, l up to {self.lmax} and {self.heads} head{'s' * (self.heads != 1)}"


@dataclass(frozen=True)
class MaceClass:
    name: str

    def __str__(self) -> str:
        return f"the class {self.name}"


def architecture_of(content: bytes) -> Architecture | MaceClass | None:
    """None unless it is a valid SevenNet checkpoint or MACE model. Reading it checks the archive's checksums."""
    from freshet.importers import mace, sevennet
    from freshet.importers.archive import Archive

    try:
        archive = Archive(content)
        if mace.recognises(archive):
            return MaceClass(archive.data.name)
        if not (isinstance(archive.data, dict) and sevennet.recognises(archive)):
            return None
        settings = archive.data["config"]
        heads = len(settings["_modal_map"]) if settings.get("use_modality") else 1
        return Architecture(settings["num_convolution_layer"], settings["lmax"], heads)
    except (ModelError, LookupError, TypeError):
        return None
