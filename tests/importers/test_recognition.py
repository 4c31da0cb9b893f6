"""A file that is not a usable model gets an error that says what it is and what to use."""

import gzip
import pickle

import pytest
from fake_archives import archive_of, instance, pickled, saved

from freshet.errors import ModelError
from freshet.importers import import_model

MACE = "mace.modules.models.ScaleShiftMACE"
MACE_WEIGHTS = {"node_embedding.linear.weight": None}


def scripted(kind, **members):
    return archive_of({"data.pkl": pickled(instance(f"__torch__.{kind}")), "constants.pkl": pickled(()), **members})


CUEQ_LAYERS = instance("torch.nn.ModuleList", first=instance("cuequivariance_torch.layers.Linear", training=False))
FILES = {
    "empty": (b"", "empty.*again"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer.*git lfs pull"),
    "html": (b"\xef\xbb\xbf\n<!DOCTYPE html><title>404</title>", "HTML.*raw file"),
    "xml": (b'<?xml version="1.0"?><Error>AccessDenied</Error>', "error page"),
    "page after a long comment": (b"\n" * 2000 + b"<!-- " + b"licence " * 900 + b"-->\n<html>", "HTML"),
    "page with no html tag": (b"<head><title>Moved</title></head>", "HTML"),
    "page in UTF-16": ("<!DOCTYPE html>".encode("utf-16"), "HTML"),
    "page saved as one file": (b"From: <Saved by Blink>\r\nMIME-Version: 1.0\r\nContent-Type: text/html", "web page"),
    "page with its headers": (b"HTTP/2 200\r\ncontent-type: text/html\r\n\r\n<p>", "web page"),
    "json": (b'{"payload": {"blob": null}}', "JSON.*raw file"),
    "structure": (b"1\n\nH 0 0 0\n", r"not a model file.*\*\.model"),
    "gzip": (gzip.compress(b"model", mtime=0), "compressed.*Unpack"),
    "bare pickle": (pickle.dumps({"a": 1}), "bare Python pickle"),
    "foreign zip": (archive_of({"notes.txt": "hello"}), "not one of torch's"),
    "empty zip": (archive_of({}), "not one of torch's"),
    "foreign module": (saved(instance("torchvision.models.ResNet")), r"holds torchvision\.models\.ResNet"),
    "foreign script": (scripted("torchani.ANI"), r"torchani\.ANI"),
    "foreign data": (saved([1, 2]), "holds plain data"),
    "checkpoint": (saved({"model": MACE_WEIGHTS, "optimizer": {}}), r"MACE training checkpoint.*\*\.model"),
    "state dict": (saved(MACE_WEIGHTS), "MACE training checkpoint"),
    "pt2": (archive_of({"archive_format": "pt2"}), r"\.pt2.*made from"),
    "older pt2": (archive_of({"data/aotinductor/model/kernel.so": ""}), r"\.pt2"),
    "ML-IAP": (saved(instance("mace.calculators.lammps_mliap_mace.LAMMPS_MLIAP_MACE")), r"ML-IAP.*\*\.model"),
    "NequIP with nothing in it": (scripted("nequip.nn.graph_model.GraphModel"), "NequIP model's top.*lacks type_names"),
    "NequIP checkpoint": (
        saved({"pytorch-lightning_version": "2", "target": "nequip.model.X"}),
        "NequIP training checkpoint.*nequip-package build",
    ),
    "NequIP 0.6 weights": (
        saved({"model.func.layer0_convnet.conv.linear_1.weight": None}),
        "best_model.*nequip-deploy",
    ),
    "Allegro 0.3 weights": (saved({"model.model.func.allegro.latents.0._forward._weight_0": None}), "nequip-deploy"),
    "NequIP 0.6 trainer": (saved({"progress": {"best_model_path": "best_model.pth"}}), "trainer.pth.*nequip-deploy"),
    "MACE for dipoles": (
        saved(instance("mace.modules.models.AtomicDipolesMACE")),
        "AtomicDipolesMACE.*not a supported",
    ),
    "MACE with nothing in it": (saved(instance(MACE)), "lacks atomic_numbers"),
    "MACE with wrong types": (saved(instance(MACE, atomic_numbers="many")), "damaged.*again"),
    "MACE with wrong children": (saved(instance(MACE, atomic_numbers=[1], r_max=5.0, interactions=3)), "damaged"),
    "MACE with hooks": (saved(instance(MACE, _forward_hooks={0: "hook"})), "forward hooks"),
    "MACE with an unknown cuEquivariance layer": (
        saved(instance(MACE, atomic_numbers=[1], r_max=5.0, interactions=CUEQ_LAYERS)),
        "interactions.*cuequivariance layers.*mace_cueq_to_e3nn",
    ),
}


@pytest.mark.parametrize("case", FILES)
def test_the_error_gives_the_file_the_cause_and_a_remedy(case):
    content, message = FILES[case]
    with pytest.raises(ModelError, match=rf"Can't load my\.model\. .*{message}"):
        import_model(content, "my.model", None)


def test_an_archive_cut_anywhere_is_called_truncated():
    content = saved(instance(MACE))
    for length in range(1, len(content)):
        with pytest.raises(ModelError, match="truncated"):
            import_model(content[:length], "my.model", None)


def test_any_damaged_byte_gives_a_model_error():
    content = saved(instance(MACE))
    for index in range(len(content)):
        for flip in (0x01, 0x08, 0xFF):
            damaged = bytearray(content)
            damaged[index] ^= flip
            with pytest.raises(ModelError):
                import_model(bytes(damaged), "my.model", None)
