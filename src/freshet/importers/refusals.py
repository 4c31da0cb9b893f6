"""Files that are given in place of a usable model: what each looks like, and what to use instead."""

import re

from freshet.errors import ModelError
from freshet.importers.archive import ZIP_SIGNATURES, Archive, StandIn

_START = 1 << 16  # bytes; a page may begin with long comments or many blank lines
# Markup, perhaps after a server's headers, or as browsers save a page in one file: MHTML, or Safari's web archive.
_WEB_PAGE = re.compile(rb"<[!?a-z]|(http/|from: |mime-version:|bplist00).*?(html|webmainresource)", re.DOTALL)

_USABLE = (
    "Use a MACE *.model, *_compiled.model or *-lammps.pt, a SevenNet checkpoint or deployed_serial.pt, "
    "a NequIP or Allegro *.nequip.zip, *.nequip.pth or deployed.pth, a Nequix *.nqx, a UMA or eSEN *.pt, "
    "or a .freshet file."
)
_NEQUIP_WEIGHTS = re.compile(r"(^|\.)(layer0_convnet\.conv|allegro\.latents)\.")
_ORIGINAL = "Use the MACE *.model, SevenNet checkpoint or *.nequip.zip that it was made from."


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
    if _is_old_nequip_training_file(archive.data):
        raise ModelError(
            "It is a NequIP or Allegro training file, such as best_model.pth, last_model.pth or trainer.pth, which has "
            "no architecture. Use the file that `nequip-deploy build --train-dir FOLDER deployed.pth` makes from its "
            "folder or, from nequip 0.7 on, the *.nequip.zip of `nequip-package build`."
        )


def explain_foreign(archive: Archive) -> ModelError:
    """The error for a file that no family recognises."""
    if not archive.is_zip:
        return _explain_plain_file(archive.content[:_START])
    if archive.data is None:
        return ModelError(f"It is a zip archive, but not one of torch's. If a model is inside, unpack it. {_USABLE}")
    held = archive.data.kind if isinstance(archive.data, StandIn) else "plain data"
    return ModelError(f"It is a torch file that holds {held}, not a MACE, SevenNet, NequIP or Allegro model. {_USABLE}")


def _explain_plain_file(content: bytes) -> ModelError:
    if not content:
        return ModelError("The file is empty. Download or copy it again.")
    if ZIP_SIGNATURES[0].startswith(content):
        return ModelError("The file is truncated, as by half a download. Download or copy it again.")
    # Without the zero bytes and byte-order marks, ASCII reads the same in UTF-8 and UTF-16.
    start = content[:_START].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").lower()
    if start.startswith(b"version https://git-lfs"):
        return ModelError("It is a Git LFS pointer, not the model itself. Run `git lfs pull` in its repository.")
    if _WEB_PAGE.match(start):
        return ModelError(
            "It is an HTML or XML page, such as a server's error page or a saved web page. Download the model again, "
            "from the link to the raw file."
        )
    if start.startswith(b'{"'):
        return ModelError(
            "It is JSON text, such as a server's answer or the first bytes of a truncated Nequix file. Download the "
            "model again, from the link to the raw file."
        )
    if content.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ")) or content[257:262] == b"ustar":
        return ModelError("It is a compressed file or a tar archive. Unpack it, and use the model inside.")
    if content[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"):
        return ModelError(f"It is a bare Python pickle, not an archive from torch 1.6 or later. {_USABLE}")
    return ModelError(f"It is not a model file. {_USABLE}")


def _is_old_nequip_training_file(saved: object) -> bool:
    """Before release 0.7, training wrote bare state dicts, and the trainer's own state."""
    if not isinstance(saved, dict):
        return False
    is_trainer = isinstance(saved.get("progress"), dict) and "best_model_path" in saved["progress"]
    return is_trainer or any(isinstance(key, str) and _NEQUIP_WEIGHTS.search(key) for key in saved)


def _is_nequip_checkpoint(archive: Archive) -> bool:
    """It names the classes that it is built from."""
    is_lightning = isinstance(archive.data, dict) and "pytorch-lightning_version" in archive.data
    return is_lightning and b"nequip." in archive.read("data.pkl")
