"""Write a package of NequIP or Allegro with seeded weights, for timing. Runs where nequip is installed."""

import argparse
import sys
import tempfile
from pathlib import Path
from unittest import mock

import torch
from hot_crystal import HotCrystal
from nequip.data.transforms import ChemicalSpeciesToAtomTypeMapper, NeighborListTransform
from nequip.integrations.ase import NequIPCalculator
from nequip.model import PresetNequIPGNNModel
from nequip.scripts import package
from nequip.utils.global_state import set_global_state

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support" / "upstream"))

_ELEMENTS = ["O", "Ti", "Sr"]
_CUTOFF = 6.0
_COMMON = {"type_names": _ELEMENTS, "r_max": _CUTOFF, "avg_num_neighbors": 78.0, "model_dtype": "float32", "seed": 0}


def _allegro() -> torch.nn.Module:
    """All else is the default, which includes two layers, 64 scalars and one hidden layer in each network."""
    from allegro.model import AllegroModel

    bessels = {"_target_": "allegro.nn.TwoBodyBesselScalarEmbed"}
    return AllegroModel(l_max=2, num_tensor_features=32, radial_chemical_embed=bessels, **_COMMON)


def main() -> None:
    from generate_nequip import enliven  # type: ignore[import-not-found]

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the *.nequip.zip file to write")
    parser.add_argument("--allegro", action="store_true", help="Allegro with l = 2, in place of NequIP")
    parser.add_argument("--preset", default="M", help="NequIP's size (default: M)")
    options = parser.parse_args()
    set_global_state()
    model = (_allegro() if options.allegro else PresetNequIPGNNModel(preset=options.preset, **_COMMON)).eval()
    mapper = {"model_type_names": _ELEMENTS, "chemical_species_to_atom_type_map": {name: name for name in _ELEMENTS}}
    transforms = [ChemicalSpeciesToAtomTypeMapper(**mapper), NeighborListTransform(r_max=_CUTOFF)]
    calculator, crystal = NequIPCalculator(model, device="cpu", transforms=transforms), HotCrystal(40)
    crystal.move_to(0)
    enliven(model, calculator, crystal.atoms)

    # nequip-package wants a training run. nequip-compile traces the model on the package's example.
    models, example = torch.nn.ModuleDict({"sole_model": model}), calculator.atoms_to_data(crystal.atoms)

    def load(*_: object, return_data_dict: bool = False, **__: object) -> object:
        return (models, example) if return_data_dict else models

    with tempfile.NamedTemporaryFile(suffix=".ckpt") as run, mock.patch.object(package, "load_saved_model", load):
        torch.save({"hyper_parameters": {"info_dict": {"versions": {}, "data": {"transforms": [mapper]}}}}, run.name)
        package.main(["build", run.name, str(options.output)])


if __name__ == "__main__":
    main()
