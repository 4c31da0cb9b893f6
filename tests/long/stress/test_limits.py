"""Past each limit of docs/reference/limits.md, a file is refused with the cause, before it has taken much memory."""

import io
import os
import tracemalloc
import zipfile

import pytest
from fake_archives import Opcodes, archive_of, named, pickled, saved, tensor
from folders import DATA
from model_file_mutants import Parts
from sevennet_fixtures import checkpoint, export
from tiny_models import tiny_graph

from freshet import ModelError
from freshet.graph.model_file import serialise
from freshet.importers import import_model, sevennet
from freshet.importers.archive import Archive
from freshet.models.loading import load_model


def assert_refused(action, message):
    tracemalloc.start()
    try:
        with pytest.raises(ModelError, match=message):
            action()
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()


def declaring(size):
    """An archive whose directory gives its one member this size."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("saved/data.pkl", b"")
        archive.filelist[0].file_size = size
    return content.getvalue()


def doubled(times):
    """A pair of pairs of pairs, with each level written once."""
    return Opcodes(b"N" + b"2\x86" * times)


def with_storage(item):
    return archive_of({"data.pkl": pickled(item), "data/0": bytes(1 << 20)}, zipfile.ZIP_DEFLATED)


WHOLE_STORAGE = tensor((1 << 17,), (1,))
ARCHIVES = {
    "unpacked size": (lambda: declaring(1 << 40), "would unpack to"),
    "compression": (lambda: declaring(65 << 20), "would unpack to 65 MiB"),
    "members": (lambda: b"PK\x03\x04" + b"PK\x01\x02" * 100_001, "more than 100,000 members"),
    "text": (lambda: archive_of({"data.pkl": pickled(1), "byteorder": bytes(3 << 20)}), "2 MiB of text"),
    "nesting": (lambda: saved({Opcodes(b"N" + b"\x85" * 200_000): 0}), "nested more than 500 deep"),
    "repetition": (lambda: saved({doubled(60): 0}), "repeats more than 128 MiB"),
    "a list in itself": (lambda: saved(Opcodes(b"]2a")), "inside itself"),
    "classes": (lambda: saved(Opcodes(b"".join(named(f"a.b{n}") for n in range(10_001)))), "10,000 classes"),
    "a view of one entry": (lambda: with_storage(tensor((1 << 30,), (0,))), "too large"),
    "many views": (lambda: with_storage((WHOLE_STORAGE,) * 200), "tensors too large"),
    "one view many times": (lambda: with_storage(Opcodes(WHOLE_STORAGE + b"2\x86" * 10)), "tensors too large"),
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive(name):
    make, message = ARCHIVES[name]
    content = make()
    assert_refused(lambda: import_model(content, "crafted", None), message)


def test_a_pickle_of_too_many_instructions():
    """Tracing each of them would take seconds."""
    with pytest.raises(ModelError, match="500,000 instructions"):
        import_model(saved(Opcodes(b"N" * 500_001)), "crafted", None)


def test_a_huge_file_and_a_device(tmp_path):
    (path := tmp_path / "huge.model").touch()
    os.truncate(path, 17 << 30)
    assert_refused(lambda: load_model(path), "17,408 MiB, and a model file may have 16,384")
    assert_refused(lambda: load_model("/dev/zero"), "is a device")


def with_values(*values):
    parts = Parts(serialise(tiny_graph()))
    parts.graph["values"] += values
    return parts.joined()


def with_state(charge):
    parts = Parts(CHARGED.with_name("version-2-fixed.freshet").read_bytes())
    parts.graph["state"]["charge"] = charge
    return parts.joined()


def misspelt(graph):
    return graph.replace("synthetic", "\\synthetic")


def sharing_bytes(entries):
    end = max(entry["data_offsets"][1] for entry in entries.values())
    entries.update({f"copy{n}": {"dtype": "F32", "shape": [end // 4], "data_offsets": [0, end]} for n in range(9)})


CHARGED = DATA / "stored_formats" / "version-2.freshet"
CONVERTED = {
    "degree": (lambda: with_values([{"kind": "Block", "channels": 1, "degree": 5}]), "l = 5.*up to l = 4"),
    "channels": (lambda: with_values([{"kind": "Block", "channels": 4097, "degree": 0}]), "4097 channels.*up to 4096"),
    "features": (lambda: with_values([{"kind": "Block", "channels": 4096, "degree": 4}] * 256), "4194304 features"),
    "values": (lambda: with_values(*[[]] * 512), "more than 512 entries"),
    "nesting": (lambda: with_values([[[[[[[[[[[[[[[[[0]]]]]]]]]]]]]]]]]), "nested more than 16 deep"),
    "JSON values": (lambda: with_values([0] * 250_000), "more than 250000 values"),
    "header": (lambda: with_values(" " * (8 << 20)), "header is too large"),
    "a state of text": (lambda: with_state("one"), "charge or spin is not a number"),
    "an unknown escape": (lambda: Parts(serialise(tiny_graph())).joined(edit_graph=misspelt), "not valid JSON"),
    "shared bytes": (lambda: Parts(CHARGED.read_bytes()).joined(sharing_bytes), "tensors overlap"),
}


@pytest.mark.parametrize("name", CONVERTED)
def test_a_freshet_file(name, tmp_path):
    make, message = CONVERTED[name]
    (path := tmp_path / "crafted.freshet").write_bytes(make())
    assert_refused(lambda: load_model(path), message)


@pytest.mark.upstream
@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("irreps_manual", ["999999x0e", "999999x0e", "6x0e", "6x0e"]),
        ("lmax", 10**6),
        ("lmax_edge", 10**6),
        ("num_convolution_layer", 10**9),
        ("weight_nn_hidden_neurons", [10**9]),
    ],
)
def test_a_checkpoint_whose_settings_are_far_larger_than_its_weights(setting, value):
    archive = Archive(checkpoint("like-sevennet-0" if setting == "irreps_manual" else "parity").read_bytes())
    archive.data["config"][setting] = value
    assert_refused(lambda: sevennet.import_graph(archive, None), "SevenNet|channels")


VAST = "torch.expand(torch.ones([1]), [40000, 40000])"  # a view, which takes no memory


@pytest.mark.upstream
@pytest.mark.parametrize(
    "code",
    [
        "torch.ones([100000, 100000])",
        "torch.mul(torch.ones([100000, 1]), torch.ones([1, 100000]))",
        "torch.matmul(torch.ones([100000, 1]), torch.ones([1, 100000]))",
        "torch.einsum('a,b->ab', [torch.ones([100000]), torch.ones([100000])])",
        f"torch.einsum('ab,bc,ca->', [{VAST}, {VAST}, {VAST}])",
        "torch.broadcast_tensors([torch.ones([100000, 1]), torch.ones([1, 100000])])",
        "torch.one_hot(torch.tensor(0), 10000000000)",
    ],
)
def test_frozen_code_that_would_make_a_huge_tensor(code):
    archive = Archive(export("relu-readout").read_bytes())
    members = {name: archive.read(name) for name in archive.names}
    line = b'sc_temp = input["self_cont_tmp"]'
    (name,) = [name for name in members if name.endswith(".py") and line in members[name]]
    members[name] = members[name].replace(line, b"_ = %b\n    %b" % (code.encode(), line), 1)
    content = archive_of(members)
    assert_refused(lambda: import_model(content, "crafted", None), "too large")
