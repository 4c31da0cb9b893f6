import pytest
from decks import Deck
from launch import installed_lammps
from synthetic import STYLES, write_model
from test_mace_parity import models as mace_models  # noqa: F401 (a fixture)


@pytest.fixture(scope="session")
def lammps():
    return installed_lammps()


@pytest.fixture(scope="session")
def synthetic_models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("synthetic")
    return {style: write_model(folder / f"{style}.freshet", style) for style in STYLES}


@pytest.fixture
def deck(lammps, tmp_path, synthetic_models):
    """Its model has three layers, so a force depends on atoms well beyond the ghosts."""
    return Deck(lammps, tmp_path, synthetic_models["gate"])
