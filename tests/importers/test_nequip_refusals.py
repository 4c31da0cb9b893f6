"""NequIP models that can't be run exactly are refused by name, and atom types are never guessed."""

import zipfile

import numpy as np
import pytest
from ase.data import chemical_symbols
from fake_archives import archive_of, instance, pickled
from nequip_fixtures import export, package

from freshet.cli import main
from freshet.errors import ModelError
from freshet.importers import import_model, nequip
from freshet.importers.archive import Archive

upstream = pytest.mark.upstream


def layers_of(archive):
    module = archive.data
    while "total_energy_sum" not in module.state:
        module = module.state.get("model") or module.state["func"]
    return module.state


def fake_package(**models):
    return archive_of({"model/eager_model.pkl": pickled(instance("torch.nn.ModuleDict", **models))})


def fake_model(**layers):
    network = instance("nequip.nn.SequentialGraphNetwork", training=False, **layers)
    return instance("nequip.nn.GraphModel", training=False, type_names=["H"], model=network)


@upstream
@pytest.mark.parametrize(
    ("variant", "message"),
    [
        ("norm", r"layer0_convnet\.equivariant_nonlin \(NormActivation\) is not a supported"),
        ("lennard-jones", r"pair_potential \(LennardJones\) is not a supported"),
        ("gelu", r"readout\.mlp_module\.mlp\.1 \(GELU\) is not a supported"),
    ],
)
def test_an_unsupported_layer_is_named(variant, message):
    with pytest.raises(ModelError, match=message):
        import_model(package(variant).read_bytes(), "model", None)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("allegro.nn.Mixer", r"Allegro model's model\.mixer \(Mixer\) is not a supported.*with nequip-allegro"),
        ("mine.ConvNetLayer", r"mixer \(ConvNetLayer\) is not a supported"),
        ("nequip.nn.OpenEquivarianceTensorProductScatter", "OpenEquivariance.*nequip.zip"),
    ],
)
def test_a_foreign_layer_is_named(kind, message):
    with pytest.raises(ModelError, match=message):
        import_model(fake_package(sole_model=fake_model(mixer=instance(kind, training=False))), "model", None)


@upstream
@pytest.mark.parametrize(
    ("layer", "changes", "message"),
    [
        ("layer1_convnet", {"extra": np.ones(2)}, r"not understood: .*layer1_convnet\.extra"),
        ("type_embed", {"do_categorical_graph_field_embed": True}, "type_embed.*such as its charge"),
        ("factor", {"in_field": "node_features"}, "factor.*sets in_field to 'node_features'"),
        ("total_energy_sum", {"reduce": "mean"}, "total_energy_sum.*sets reduce to 'mean'"),
        ("pair_potential", {"_qqr2exesquare": np.array(0.5)}, "pair_potential.*Coulomb constant"),
        ("bessel_encode", {"bessel_weights": np.full((1, 5), np.nan)}, "NaN or infinity in .*bessel_weights"),
    ],
)
def test_a_changed_layer_is_named(layer, changes, message):
    archive = Archive(export("pair-cutoffs").read_bytes())
    layers_of(archive)[layer].state |= changes
    with pytest.raises(ModelError, match=message):
        nequip.import_graph(archive, None)


@upstream
def test_a_shift_of_the_total_energy_is_refused():
    archive = Archive(export("release-0.6").read_bytes())
    archive.data.state["model"].state |= {"has_shift": True, "shift_by": np.array(-3.0)}
    with pytest.raises(ModelError, match=r"RescaleOutput.*shifts the total energy"):
        nequip.import_graph(archive, None)


def test_the_models_of_a_package_are_its_heads():
    models = {name: fake_model(**{name: instance("mine.Layer", training=False)}) for name in ("teacher", "student")}
    for head, message in [
        (None, "several models.*'teacher', 'student'"),
        ("pupil", "no model 'pupil'.*'teacher', 'student'"),
        ("student", r"model\.student \(Layer\)"),
    ]:
        with pytest.raises(ModelError, match=message):
            import_model(fake_package(**models), "model", head)
    with pytest.raises(ModelError, match="has no heads"):
        import_model(fake_package(sole_model=models["teacher"]), "model", "teacher")


def renamed(variant, names):
    archive = Archive(export(variant).read_bytes())
    archive.extra["type_names"] = names
    return archive


@upstream
@pytest.mark.parametrize(
    ("variant", "names", "message"),
    [
        ("float32", "A B C", "doesn't say which element"),
        ("float32", "o hf h", "doesn't say which element"),
        ("float32", "O1 O2 H", "doesn't say which element"),
        # This model's ZBL term is for O, Hf and H.
        ("pair-cutoffs", "A B C", "names one of them like an element"),
        ("pair-cutoffs", "O Zr H", "names one of them like an element"),
        ("pair-cutoffs", "H Hf O", "several of them for one element"),
    ],
)
def test_doubtful_type_names_must_be_stated(variant, names, message):
    with pytest.raises(ModelError, match=f"{names.replace(' ', ', ')}, and .*{message}.*--types"):
        nequip.import_graph(renamed(variant, names), None)
    assert nequip.import_graph(renamed(variant, names), None, {"Si": names.split()[1]}).elements == [14]


@upstream
def test_a_configuration_with_quoted_symbols():
    """YAML would take N and No for false."""
    with zipfile.ZipFile(package("shared-type")) as original:
        members = {name.partition("/")[2]: original.read(name) for name in original.namelist()}
    lines = ["- chemical_species_to_atom_type_map:", "    'N': light", "    'No': heavy", "  C: light", ""]
    members["model/config.yaml"] = "\n".join(lines)
    graph = import_model(archive_of(members), "model", None)
    assert [chemical_symbols[number] for number in graph.elements] == ["N", "No"]


@upstream
@pytest.mark.parametrize(
    ("types", "message"),
    [("O=oxid", "no atom type 'oxid'. Its types are oxide, metal"), ("oxide=O", "'oxide' is not an element's symbol")],
)
def test_mistyped_types(types, message, tmp_path, capsys):
    assert main(["convert", str(export("float32")), "--types", types, "-o", str(tmp_path / "model.freshet")]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("types", "message"), [("O", "must be like"), ("O=a,O=b", "names O twice")])
def test_malformed_types(types, message, capsys):
    with pytest.raises(SystemExit):
        main(["convert", "model.nequip.zip", "--types", types, "-o", "model.freshet"])
    assert message in capsys.readouterr().err


def test_types_are_not_ignored_for_other_models(small_model, tmp_path, capsys):
    assert main(["convert", str(small_model), "--types", "O=oxide", "-o", str(tmp_path / "model.freshet")]) == 1
    assert "Leave --types out" in capsys.readouterr().err
    with pytest.raises(ModelError, match="Only a NequIP model"):
        import_model(archive_of({"data.pkl": pickled({})}), "model", None, {"O": "oxide"})
