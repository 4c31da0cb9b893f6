"""Reading torch's archives: the data comes out, and nothing in them runs."""

import collections
import pickle
import sys
import zipfile

import numpy as np
import pytest
from fake_archives import Opcodes, archive_of, call, encode, instance, named, pickled, saved, tensor

from freshet.errors import ModelError
from freshet.importers import archive as archive_module
from freshet.importers.archive import Archive, StandIn

ENTRIES = np.arange(12.0)


def load(item, content=ENTRIES, **members):
    return Archive(archive_of({"data.pkl": pickled(item), "data/0": content.tobytes(), **members})).data


@pytest.mark.parametrize(
    ("shape", "strides", "offset", "expected"),
    [
        ((3, 4), (4, 1), 0, ENTRIES.reshape(3, 4)),
        ((4, 3), (1, 4), 0, ENTRIES.reshape(3, 4).T),
        ((3,), (4,), 3, ENTRIES[3::4]),
        ((2, 3), (0, 1), 1, [[1, 2, 3], [1, 2, 3]]),
        ((), (), 11, 11.0),
        ((0, 3), (3, 1), 12, np.empty((0, 3))),
    ],
)
def test_a_tensor_is_a_view_of_its_storage(shape, strides, offset, expected):
    result = load(tensor(shape, strides, offset))
    assert result.shape == shape
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    ("shape", "strides", "offset"),
    [((13,), (1,), 0), ((3, 4), (4, 1), 1), ((), (), 12), ((2,), (-1,), 0), ((2,), (1,), -1), ((2, 2), (1,), 0)],
)
def test_a_view_outside_its_storage_is_refused(shape, strides, offset):
    with pytest.raises(ModelError, match="damaged"):
        load(tensor(shape, strides, offset))


def test_a_huge_view_of_a_small_storage_is_refused():
    with pytest.raises(ModelError, match="too large"):
        load(tensor((1 << 20, 1 << 20), (0, 0)))


@pytest.mark.parametrize(
    ("storage", "content"),
    [
        ("FloatStorage", np.array([1, -2], "<f4")),
        ("HalfStorage", np.array([1, -2], "<f2")),
        ("LongStorage", np.array([1, -2], "<i8")),
        ("BFloat16Storage", np.array([0x3F80, 0xC000], "<u2")),
    ],
)
def test_storage_types(storage, content):
    assert load(tensor((2,), (1,), storage=storage), content).tolist() == [1, -2]


def test_a_big_endian_file():
    assert load(tensor((2,), (1,), 1), ENTRIES.astype(">f8"), byteorder="big").tolist() == [1, 2]


def test_a_tensor_saved_on_a_gpu():
    assert load(tensor((2,), (1,), device="cuda:3")).tolist() == [0, 1]


def test_a_missing_storage_is_named():
    with pytest.raises(ModelError, match="data/7"):
        load(tensor((2,), (1,), key="7"))


def test_numpy_data_and_containers():
    original = collections.OrderedDict(
        scalar=np.float32(1.5),
        integer=np.int64(-3),
        matrix=np.asfortranarray(ENTRIES.reshape(3, 4)),
        swapped=np.array([1, 2], ">i4"),
        names=np.array(["H", "Si"]),
        mixed=np.array([1, "a"], dtype=object),
        empty=np.zeros(0),
        members={1, 2},
        raw=b"\x00\xff",
    )
    result = Archive(archive_of({"data.pkl": pickle.dumps(original, protocol=2)})).data
    assert list(result) == list(original)
    for name, expected in original.items():
        np.testing.assert_array_equal(result[name], expected)


def test_a_module_shows_its_parameters_and_children_as_attributes():
    weight = call("torch._utils._rebuild_parameter", tensor((2,), (1,)), True, {})
    module = load(
        instance("some.Net", size=3, _parameters={"weight": weight}, _modules={"inner": instance("some.Act")})
    )
    assert (module.kind, module.name) == ("some.Net", "Net")
    assert module.attributes.keys() == {"size", "weight", "inner"}
    assert module.attributes["weight"].tolist() == [0, 1]
    assert module.attributes["inner"].name == "Act"


def test_torchscript_parts():
    members = {
        "data.pkl": pickled(instance("__torch__.nets.Net")),
        "constants.pkl": pickled((tensor((), (), 5),)),
        "constants/0": ENTRIES.tobytes(),
        "code/__torch__/nets.py": "class Network(Module):\n  a : int\nclass Net(Module):\n  b : int\n",
        "extra/cutoff": "5.0",
    }
    archive = Archive(archive_of(members, zipfile.ZIP_DEFLATED))
    assert archive.is_torchscript
    assert archive.constants == (5,)
    assert archive.extra == {"cutoff": "5.0"}
    assert archive.source(archive.data) == "class Net(Module):\n  b : int\n"


@pytest.mark.parametrize("kind", ["builtins.exec", "builtins.eval", "os.system", "os.mkdir"])
def test_a_pickle_that_would_run_code_does_not(kind, tmp_path):
    mark = tmp_path / "ran"
    argument = {"os.system": f"touch '{mark}'", "os.mkdir": str(mark)}.get(kind, f"open({str(mark)!r}, 'w').close()")
    result = Archive(saved(call(kind, argument))).data
    assert isinstance(result, StandIn)
    assert not mark.exists()
    pickle.loads(pickled(call(kind, argument)))  # the same bytes do run in the usual unpickler
    assert mark.exists()


def test_a_named_module_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "named_in_a_pickle.py").write_text("class Net: pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert Archive(saved(instance("named_in_a_pickle.Net"))).data.name == "Net"
    assert "named_in_a_pickle" not in sys.modules


def test_a_pickle_cannot_change_the_stand_in_classes():
    changing = Opcodes(named("some.Net") + encode((None, {"kind": "changed"})) + b"b")
    with pytest.raises(ModelError, match="damaged"):
        load(changing)


@pytest.mark.parametrize("content", [b"", b"\x80\x02}", b"\x80\x02\xff.", b"\x80\x02Nr\xff\xff\xff\x7f.", b"\x82\x01."])
def test_a_damaged_pickle_is_refused(content):
    with pytest.raises(ModelError, match="damaged pickle"):
        _ = Archive(archive_of({"data.pkl": content})).data


def test_a_flipped_bit_in_a_tensor_is_noticed():
    content = bytearray(archive_of({"data.pkl": pickled(tensor((12,), (1,))), "data/0": ENTRIES.tobytes()}))
    content[content.index(ENTRIES.tobytes()) + 20] ^= 1
    with pytest.raises(ModelError, match="'data/0' is damaged"):
        _ = Archive(bytes(content)).data


def test_an_archive_that_unpacks_to_too_much_is_refused(monkeypatch):
    monkeypatch.setattr(archive_module, "MOST_UNPACKED_BYTES", 1 << 16)
    with pytest.raises(ModelError, match="would unpack to"):
        Archive(archive_of({"data/0": bytes(1 << 17)}, zipfile.ZIP_DEFLATED))
