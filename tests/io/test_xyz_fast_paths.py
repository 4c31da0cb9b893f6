"""The fast paths for extended XYZ give exactly what the general ones give: values, types, order and errors."""

import contextlib
import decimal
import gzip
import math
import pickle
import random
import warnings

import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.io.extxyz import key_val_str_to_dict

from freshet.io import text_files, xyz_comment, xyz_pairs, xyz_reader, xyz_writer
from freshet.io.xyz_writer import frame_atoms, frame_text
from freshet.structures.copies import atoms_from, attach_results

NINE = "4.0 0.1 0.2 -0.3 5.0 0.4 0.5 -0.0 6e0"
KEYS = "a REF_energy energy free_energy magmom dipole stress virial Lattice lattice pbc PBC uid UID charge units 1 k-2"
WORDS = "1 0 007 -3 +4 1.5 1.50 -0.0 .5 5. 1e5 1.e-3 1_0 1_0.5 1d3 nan InF 1.2.3 . T F t true x mp-1 a.b 1,2 1.5,2 nm"
QUOTED = ["T T F", "T", "1 0 1", " 1.5 ", " ", "1 2.5", "1 nan .5", "two words", "b=007 c", "it's", "1. 2 3 4 5 6"]
QUOTED += [NINE, "1 0 0 0 1 0 0 0 1", "_JSON [[1, 2], [3, 4]]", "_JSON [1.5"]
USUAL_VALUES = [*WORDS.split(), *map('"{}"'.format, QUOTED), "9" * 18, "9" * 19, "9" * 25, "1.0e999", "bohr", "T,F,T"]
ODD_VALUES = ['""', "", "=", "a=b", "'x y'", "[1, 2]", "{1 2}", '"a\\"b"', '"open', 'a"b c"', "\u0663", "é", '"1\t2"']
COLUMNS = """REF_forces:R:3 forces:R:3 energies:R:1 charge:R:1 magmoms:R:1 initial_charges:R:1 initial_magmoms:R:1
tags:I:1 Z:I:1 ids:I:2 name:S:1 names:S:2 flag:L:1 move_mask:L:1 move_mask:L:3 masses:R:1 mass:R:1
vel:R:3 momenta:R:3 stresses:R:6 energy:R:1 forces:I:3 move_mask:I:1"""
ODD_COLUMNS = """pos:R:3 positions:R:3 numbers:I:1 symbols:S:1 Z:R:1 pos0:R:1 charges:R:1 initial_charges:R:3 x:R:0 :R:1
move_mask:L:2 move_mask:R:1 move_mask:S:1 Masses:R:1 x:r:1 x:Q:1 forces:S:1 stress:R:9 masses:S:1"""
ODD_WORDS = """nan -inf 1e999 1e-400 1_0 1d3 0x10 1,5 +.5 5. -0 007 1.0 2147483648 99999999999999999999 # #1 "1" [1]
t TRUE True true null .T. si SI D X Xx OW 8 VEC1 \u0663 1j 1.0,2.0 [1.0 2.0] \0"""


def described(value):
    """Equal only if the types, the order and every bit are."""
    if isinstance(value, Atoms):
        calculator = value.calc and (value.calc.results, value.calc.check_state(value, tol=0))
        constraints = [constraint.todict() for constraint in value.constraints]
        return described([value.arrays, value.info, value.cell.array, value.pbc, constraints, calculator])
    if isinstance(value, dict):
        return [(key, described(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), list(map(described, value))
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, repr(value.tolist())
    return type(value), repr(value)


def outcome(function, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = described(function(*arguments))
        except Exception as error:
            result = type(error), str(error)
    return result, {str(warning.message) for warning in caught if warning.category is not RuntimeWarning}


def random_pairs(rng):
    def pair():
        value = rng.choice(ODD_VALUES if rng.random() < 0.05 else USUAL_VALUES)
        return rng.choice(KEYS.split()) + rng.choices(["=", " = ", " ", "= "], [60, 1, 1, 1])[0] + value

    return "".join(pair() + rng.choices([" ", "  ", "\t", ""], [40, 4, 1, 1])[0] for _ in range(rng.randint(1, 3)))


def random_word(rng, name, kind):
    if rng.random() < 0.01:
        return rng.choice([*ODD_WORDS.split(), "", "1 2"])
    if kind == "R":
        number = abs(rng.gauss(0, 3)) if "mass" in name else rng.gauss(0, 3)
        return rng.choice(["{:.8f}", "{!r}", "{:.3E}", "{:.0f}", "{:.25f}"]).format(number)
    return rng.choice({"I": ["1", "8", "0"], "L": ["T", "F"]}.get(kind, ["H", "O", "Si"]))


def random_frame(rng):
    columns = ["species:S:1", "pos:R:3", *rng.sample(COLUMNS.split(), rng.randint(0, 3))]
    columns += rng.sample(ODD_COLUMNS.split(), rng.random() < 0.1)
    if rng.random() < 0.2:
        rng.shuffle(columns)
    keys = [f"Properties={':'.join(columns)}", f'Lattice="{NINE}"', f'stress="{NINE}"', "energy=-1.50", 'pbc="T F T"']
    comment = " ".join([key for key in keys if rng.random() < 0.9] + [random_pairs(rng)] * (rng.random() < 0.5))
    if rng.random() < 0.1:
        columns, comment = ["species:S:1", "pos:R:3"], rng.choice(["", "a title", "in bohr", "a=1"])
    fields = [column.split(":") for column in columns]
    rows = [
        rng.choice([" ", "   ", "\t", "\x0c", "\u2003"]).join(
            random_word(rng, name, kind) for name, kind, width in fields for _ in range(int(width))
        )
        for _ in range(rng.choice([0, 1, 1, 2, 3, 3]))
    ]
    lines = [str(len(rows)), comment, *rows] + ["VEC1 3 0 0"] * (rng.random() < 0.02)
    return xyz_reader.XyzFrame(list(range(1, len(lines) + 1)), lines)


def test_pairs_are_those_of_ase(monkeypatch):
    rng, whole, by_ase = random.Random(0), [], xyz_pairs._by_ase
    monkeypatch.setattr(xyz_pairs, "_by_ase", lambda line: whole.append(line) or by_ase(line))
    lines = [random_pairs(rng) for _ in range(4000)]
    for line in lines:
        assert outcome(xyz_pairs.parse_pairs, line) == outcome(key_val_str_to_dict, line), line
    assert 0 < len(whole) < len(lines) / 2


@pytest.mark.parametrize("method", ["structure", "atoms"])
def test_frames_are_those_of_the_general_reader(monkeypatch, method):
    rng, read, taken, plain_atoms = random.Random(1), getattr(xyz_reader.XyzFrame, method), [], xyz_reader.plain_atoms
    frames = [random_frame(rng) for _ in range(1500)]
    monkeypatch.setattr(xyz_reader, "plain_atoms", lambda *given: taken.append(plain_atoms(*given)) or taken[-1])
    fast = [outcome(read, frame, True) for frame in frames]
    assert sum(map(bool, taken)) > len(frames) / 3
    monkeypatch.setattr(xyz_reader, "plain_atoms", lambda *given: None)
    monkeypatch.setattr(xyz_reader, "_is_as_written", lambda *given: False)
    monkeypatch.setattr(xyz_comment, "parse_pairs", key_val_str_to_dict)
    for frame, found in zip(frames, fast, strict=True):
        assert found == outcome(read, frame, True), frame.lines


def test_decimals_round_as_in_python():
    """Among them are numbers halfway between two doubles, and those a hair to either side."""
    rng, words = (
        random.Random(3),
        ["-0.0", "-0e0", "4.9e-324", "2.4e-324", "1e-400", "9" * 30, "1.7976931348623158e308"],
    )
    with decimal.localcontext() as context:
        context.prec = 1200
        for _ in range(500):
            number = rng.gauss(0, 1) * 10.0 ** rng.choice([0, rng.randint(-320, 300)])
            halfway = (decimal.Decimal(number) + decimal.Decimal(math.nextafter(number, 0))) / 2
            words += [f"{each:e}" for each in (halfway, halfway.next_plus(), halfway.next_minus())]
            words += [f"{number:.{rng.randint(1, 22)}{form}}" for form in "ef"]
    assert isinstance(xyz_pairs._floats(words), list)  # from the fast parser
    for given in (words, ["-0", "1.0"], ["+1.0", ".5", "1e999"]):
        assert list(map(float.hex, xyz_pairs._floats(given))) == [float(word).hex() for word in given]


@pytest.mark.parametrize("size", [1, 2, 5])
def test_lines_in_blocks_are_those_read_one_by_one(tmp_path, monkeypatch, size):
    rng, path = random.Random(4), tmp_path / "text"
    parts = ["H 0 0 0\n"] * 12 + ["\n", " \t\n", "\r\n", "\r", "x", "\x0c", "\x1c\n", "\ufeff2\n", "\xa0"]
    monkeypatch.setattr(text_files, "_BLOCK_LINES", size)
    for _ in range(60):
        path.write_bytes("".join(["1\n", *rng.choices(parts, k=15)]).encode())
        quick = list(text_files.tidy_lines(path))
        with monkeypatch.context() as patch:
            patch.setattr(text_files, "_is_tidy", lambda _: False)
            assert quick == list(text_files.tidy_lines(path))


def test_the_lines_before_a_fault_are_not_lost_with_their_block(tmp_path, monkeypatch):
    rng, path, found = random.Random(5), tmp_path / "cut.gz", []
    lines = [rng.randbytes(40).hex() for _ in range(8000)]
    path.write_bytes(gzip.compress("\n".join(lines).encode())[:-5000])
    monkeypatch.setattr(text_files, "_BLOCK_LINES", len(lines))
    with pytest.raises(EOFError):
        found.extend(text_files.tidy_lines(path))
    assert len(found) > len(lines) / 2
    assert found == lines[: len(found)]


def test_frames_are_those_of_the_general_writer(monkeypatch):
    rng, structures = random.Random(6), [Atoms()]
    for _ in range(600):
        with contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            structures.append(random_frame(rng).structure())
    for shape in [(1, 2, 2), (1, 0), (2,), ()]:
        structures.append(Atoms("H"))
        structures[-1].arrays["odd"] = np.ones(shape)
    for atoms in structures:
        atoms.calc = None
    assert len(structures) > 200
    quick = [frame_text(atoms, {}) for atoms in structures]
    monkeypatch.setattr(xyz_writer, "_real_properties", lambda *given: None)
    assert quick == [frame_text(atoms, {}) for atoms in structures]


def test_structures_share_nothing():
    comment = 'Lattice="2 0 0 0 2 0 0 0 2" ids="1 2" flags="T F" energy=1.0 list="_JSON [[null]]" pbc="T T T"'
    frame = xyz_reader.XyzFrame([1, 2, 3], ["1", comment, "H 0 0 0"])
    first = frame.structure()
    expected = described(first)
    first.info["ids"][0] = first.info["flags"][0] = first.info["list"][0][0] = first.pbc[0] = first.cell[0, 0] = 0
    first.constraints.append(None)
    first.calc.results.clear()
    assert described(frame.structure()) == expected


def test_quickly_made_objects_are_those_of_ase():
    arrays = {"numbers": np.array([1, 8]), "positions": np.eye(3)[:2]}
    results = {"energy": 1.0, "forces": [[1, 2, 3]] * 2, "stress": None}
    ours, theirs = atoms_from(arrays, np.eye(3), True, {}), Atoms(**arrays, cell=np.eye(3), pbc=True)
    attach_results(ours, results)
    theirs.calc = SinglePointCalculator(theirs, **results)
    for made in (ours, pickle.loads(pickle.dumps(ours))):
        assert described(made) == described(theirs)
        assert (vars(made).keys(), vars(made.calc).keys()) == (vars(theirs).keys(), vars(theirs.calc).keys())
        assert made.get_potential_energy() == 1
    ours.positions += 1
    assert ours.calc.check_state(ours) == ["positions"]


@pytest.mark.parametrize("finite", [True, False])
def test_every_float_survives_writing_and_reading(finite):
    rng = np.random.default_rng(2)
    bits = rng.integers(0, 2**64, 3000, np.uint64).view(float)
    edges = [0.0, -0.0, 5e-324, 1e-5, 1e-7, 1e15, 1e16, 1e21, 1e22, 1e23, 2.0**53, np.finfo(float).max]
    values = np.concatenate([edges, bits[np.isfinite(bits)][:2700], rng.normal(size=2997)]).reshape(-1, 3)
    if not finite:
        values[-1] = np.nan, np.inf, -np.inf
    atoms = Atoms(numbers=[1] * len(values), positions=values, cell=values[1:4], info={"all": values.ravel()})
    atoms.arrays["single"] = rng.normal(size=len(atoms)).astype(np.float32)
    atoms.arrays["count"] = np.arange(len(atoms), dtype=np.intc)
    atoms.arrays["strided"] = np.asfortranarray(values).astype(">f8")[::-1]
    atoms.info["whole"] = np.array([1e16, 1e22, 2.0])
    copy = frame_atoms(frame_text(atoms, {}).encode())
    atoms.arrays |= {name: atoms.arrays[name].astype(float) for name in ("single", "strided")}
    assert described(copy) == described(atoms)
