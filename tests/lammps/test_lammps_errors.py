"""A bad input stops every rank with one message that names the cause."""

import pytest
from structures import crystal, slab

ELEMENTS = ["H", "O", "Ti", "Sr"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("* * {} H O Ti", r"4 atom types"),
        ("* * {} H O Ti Sr Sr", r"4 atom types"),
        ("* * {}", r"type 1 has no label.*4 atom types"),
        ("* * {} H O Ti Xx", r"Xx"),
        ("* * {} H O Ti Fe", r"Fe.*H,? O,? Ti,? Sr"),
        ("1 1 {} H O Ti Sr", r"\* \*"),
        ("* * {} H O Ti NULL", r"4 is NULL|coeffs are not set"),
    ],
)
def test_wrong_coefficients(deck, arguments, message):
    deck.read(crystal(), ELEMENTS)
    deck.add(f"pair_style {deck.style}\npair_coeff {arguments.format(deck.model)}\nrun 0")
    deck.launch().assert_one_error(message)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("device tpu", "tpu"),
        ("dtype float16", "float16"),
        ("threads -1", "threads"),
        ("threads", "threads"),
        ("fast yes", "fast"),
        ("head pbe", "head"),
        ("device cuda", "CUDA|GPU"),
    ],
)
def test_wrong_settings(deck, settings, message):
    deck.read(crystal())
    deck.add(f"pair_style freshet {settings}\npair_coeff * * {deck.coefficients}\nrun 0")
    deck.launch(wrapper=["env", "CUDA_VISIBLE_DEVICES="]).assert_one_error(message)


@pytest.mark.parametrize(
    ("options", "commands", "message"),
    [
        pytest.param({"units": "lj"}, "", "metal.*real", id="units lj"),
        pytest.param({"bonds": [(1, 2)]}, "bond_style zero\nbond_coeff *", "special_bonds", id="bonded pairs"),
        pytest.param({}, "neigh_modify exclude type 1 2", "exclude", id="excluded pairs"),
        pytest.param({}, "group few id 1 2\nneigh_modify exclude group few few", "exclude group", id="within a group"),
        pytest.param({"bonds": []}, "neigh_modify exclude molecule/intra all", "exclude molecule", id="molecules"),
        pytest.param({}, "group few type 1\natom_modify first few\nneigh_modify include few", "include", id="a group"),
        pytest.param({}, "group few type 1\natom_modify first few\ncomm_modify group few", "comm_modify", id="ghosts"),
        pytest.param({}, "neighbor 1 multi\ncomm_modify mode multi", "comm_modify", id="several ghost cutoffs"),
    ],
)
def test_settings_that_would_give_wrong_forces(deck, options, commands, message):
    deck.start(crystal(), **options)
    deck.add(f"{commands}\nrun 0")
    deck.launch().assert_one_error(message)


def test_a_deck_for_sevennets_parallel_style_is_told_what_to_change(deck):
    deck.read(crystal(), ELEMENTS)
    deck.add(f"pair_style {deck.style}\npair_coeff * * 5 deployed_parallel H O Ti Sr")
    deck.launch().assert_one_error("e3gnn/parallel.*checkpoint")


def test_hybrid_may_not_take_a_pair_of_the_models_types(deck):
    deck.read(crystal())
    deck.add(f"pair_style hybrid {deck.style} lj/cut 4\npair_coeff * * freshet {deck.coefficients}")
    deck.add("pair_coeff 1 2 lj/cut 0.1 2\nrun 0")
    deck.launch().assert_one_error("hybrid")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        pytest.param(None, "not found|No such file", id="missing"),
        pytest.param(lambda content: b"", "empty", id="empty"),
        pytest.param(lambda content: content[: len(content) // 2], "cut short|truncated|incomplete", id="half"),
        pytest.param(lambda content: content[:-99] + b"?" + content[-98:], "damaged|checksum", id="one wrong byte"),
        pytest.param(lambda content: b"<!DOCTYPE html><html></html>", "HTML|web page", id="web page"),
    ],
)
def test_a_bad_file(deck, damage, message):
    content, deck.model = deck.model.read_bytes(), deck.folder / "bad.freshet"
    if damage:
        deck.model.write_bytes(damage(content))
    deck.start(crystal())
    deck.add("run 0")
    deck.launch(3).assert_one_error(f"(?=.*bad.freshet).*({message})")


@pytest.mark.parametrize("dtype", ["auto", "float32"])
def test_faults_on_several_ranks_give_one_message(deck, dtype):
    atoms = crystal()
    atoms.positions[[1, -1]] = atoms.positions[[0, -2]]
    deck.dtype = dtype
    deck.start(atoms, settings="processors * 1 1")
    deck.add("run 0")
    deck.launch(3).assert_one_error("Atoms 1 and 2 are at the same place")


@pytest.mark.parametrize("ranks", [1, 3])
def test_coincident_atoms_on_one_rank_end_the_others_too(deck, ranks):
    atoms = slab()
    atoms.positions[8] = atoms.positions[2]
    deck.start(atoms, ids=range(101, 101 + len(atoms)), settings="processors 1 1 *")
    deck.add("run 0")
    deck.launch(ranks).assert_one_error("103.*109|109.*103")
