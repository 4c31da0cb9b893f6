"""Files that are given in place of a usable model: what each looks like, and what to use instead."""

from freshet.errors import ModelError
from freshet.importers.archive import Archive, StandIn

_ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")

_USABLE = (
    "Use a MACE *.model, *_compiled.model or *-lammps.pt, a SevenNet checkpoint or deployed_serial.pt, "
    "a NequIP or Allegro *.nequip.zip, *.nequip.pth or deployed.pth, or a .freshet file."
)
_ORIGINAL = "Use the MACE *.model, SevenNet checkpoint or *.nequip.zip that it was made from."


def refuse_other_containers(content: bytes) -> None:
    """Refuse all that is not a zip archive."""
    if content.startswith(_ZIP_SIGNATURES):
        return
    if not content:
        raise ModelError("The file is empty. Download or copy it again.")
    if _ZIP_SIGNATURES[0].startswith(content):
        raise ModelError("The file is truncated, as by half a download. Download or copy it again.")
    start = content[:1024].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if start.startswith(b"version https://git-lfs"):
        raise ModelError("It is a Git LFS pointer, not the model itself. Run `git lfs pull` in its repository.")
    if start.startswith(b"<") and (b"html" in start or b"<?xml" in start):
        raise ModelError(
            "It is an HTML or XML page, such as a server's error page. Download the model again, from the link to "
            "the raw file."
        )
    if content.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ")) or content[257:262] == b"ustar":
        raise ModelError("It is a compressed file or a tar archive. Unpack it, and use the model inside.")
    if content[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"):
        raise ModelError(f"It is a bare Python pickle, not an archive from torch 1.6 or later. {_USABLE}")
    raise ModelError(f"It is not a model file. {_USABLE}")


def refuse_other_exports(archive: Archive) -> None:
    """Refuse the upstream packages' files that don't hold a whole model in a readable form."""
    if any(name == "archive_format" or "aotinductor/" in name for name in archive.names):
        raise ModelError(f"It is a compiled PyTorch package (.pt2), which holds machine code. {_ORIGINAL}")
    if isinstance(archive.data, StandIn) and "mliap" in archive.data.kind.lower():
        raise ModelError(f"It is an export for LAMMPS's ML-IAP interface. {_ORIGINAL}")
    if _is_nequip_checkpoint(archive):
        raise ModelError(
            "It is a NequIP training checkpoint, which has weights but no model. Use the file that "
            "`nequip-package build CHECKPOINT model.nequip.zip` makes from it."
        )
    weights = archive.data.get("model", archive.data) if isinstance(archive.data, dict) else None
    if isinstance(weights, dict) and "node_embedding.linear.weight" in weights:
        raise ModelError(
            "It is a MACE training checkpoint, which has weights but no architecture. Use the *.model file that "
            "mace_run_train writes when it ends."
        )


def explain_foreign(archive: Archive) -> ModelError:
    """The error for an archive that no family recognises."""
    if archive.data is None:
        return ModelError(f"It is a zip archive, but not one of torch's. If a model is inside, unpack it. {_USABLE}")
    held = archive.data.kind if isinstance(archive.data, StandIn) else "plain data"
    return ModelError(f"It is a torch file that holds {held}, not a MACE, SevenNet, NequIP or Allegro model. {_USABLE}")


def _is_nequip_checkpoint(archive: Archive) -> bool:
    """It names the classes that it is built from."""
    is_lightning = isinstance(archive.data, dict) and "pytorch-lightning_version" in archive.data
    return is_lightning and b"nequip." in archive.read("data.pkl")
