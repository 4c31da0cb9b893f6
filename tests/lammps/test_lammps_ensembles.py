"""`freshet.md` against LAMMPS's Nose-Hoover ensembles, with one model. FRESHET_LONG_TESTS=1 runs ten times as long.

Each side's standard error comes from the scatter between its independent runs. Add `-s` to see the figures.
"""

import numpy as np
import pytest
from ase.build import bulk
from ase.geometry import cell_to_cellpar
from decks import Deck
from md_helpers import write_mixture_model
from stress.lengths import length

import freshet

RUNS, TIMESTEP = 8, 5  # fs


@pytest.fixture
def deck(lammps, tmp_path):
    return Deck(lammps, tmp_path, write_mixture_model(tmp_path / "mixture.freshet"))


def start_in_lammps(deck, atoms, temperature, seed):
    deck.start(atoms)
    deck.add(f"timestep {TIMESTEP / 1000}\nvelocity all create {temperature} {seed + 1} mom yes")


def frames_in_freshet(deck, atoms, steps, **options):
    """[frames][runs]"""
    frames = []
    common = {"timestep": TIMESTEP, "seed": 1, "device": "cpu", "threads": 1}
    freshet.md([atoms] * RUNS, deck.model, steps, callback=lambda _, frame: frames.append(frame), **common, **options)
    return frames


def compare(name, ours, theirs, precision):
    """Returns their difference in standard errors, one of which must be below `precision`."""
    errors = [np.std(runs, ddof=1) / np.sqrt(len(runs)) for runs in (ours, theirs)]
    print(f"{name}: {np.mean(ours):.4f} +- {errors[0]:.4f}, LAMMPS {np.mean(theirs):.4f} +- {errors[1]:.4f}")
    assert np.hypot(*errors) < precision
    return (np.mean(ours) - np.mean(theirs)) / np.hypot(*errors)


@pytest.mark.parametrize("barostat", ["aniso", "tri"])
def test_a_layered_crystal_takes_the_shape_that_lammps_gives_it(deck, barostat):
    crystal = bulk("Ar", "fcc", 3.7, cubic=True).repeat(2)
    crystal.symbols = "ArKr2Ar" * 8
    crystal.set_cell(crystal.cell @ np.array([[1, 0, 0], [0.02, 1.03, 0], [0.01, -0.02, 0.98]]), scale_atoms=True)
    settling, steps = 400, length(1000, 10000)
    for seed in range(RUNS):
        start_in_lammps(deck, crystal, 600, seed)
        deck.add(f"fix npt all npt temp 600 600 0.1 {barostat} 2e5 2e5 0.3 drag 1\nrun {settling}")
        deck.add(f"fix npt all npt temp 600 600 0.1 {barostat} 2e5 2e5 0.3")
        names = ["cella", "cellb", "cellc", "cellalpha", "cellbeta", "cellgamma"]
        deck.add("\n".join(f"variable {name} equal {name}" for name in names))
        deck.add(f"reset_timestep 0\nfix mean all ave/time 10 {steps // 10} {steps} v_{' v_'.join(names)}\nrun {steps}")
        deck.add(f'print "cell: {" ".join(f"$(f_mean[{k}])" for k in range(1, 7))}"')
    theirs = np.reshape(deck.run(ranks=1).printed("cell"), (RUNS, 6))

    options = {"ensemble": "npt", "barostat": barostat, "thermostat": "bussi", "temperature": 600, "pressure": 20}
    frames = frames_in_freshet(deck, crystal, settling + steps, barostat_time=0.4, **options)[settling // 10 :]
    ours = np.mean([[cell_to_cellpar(atoms.cell) for atoms in frame] for frame in frames], axis=0)
    assert np.abs(theirs.mean(axis=0) - crystal.cell.cellpar())[:3].max() > 0.2
    for k, name in enumerate(["a", "b", "c", "alpha", "beta", "gamma"]):
        if barostat == "aniso" and k >= 3:
            np.testing.assert_allclose(ours[:, k], theirs[:, k], atol=1e-6)
        else:
            assert (
                abs(compare(f"{barostat} {name}", ours[:, k], theirs[:, k], length(0.05, 0.02) if k < 3 else 0.3)) < 4
            )


def test_a_liquid_diffuses_as_in_lammps_with_bussis_thermostat_and_slower_with_friction(deck):
    lattice = bulk("Ar", "fcc", 4.6, cubic=True).repeat(2)
    liquid = freshet.md(
        lattice, deck.model, 1000, ensemble="langevin", temperature=3000, timestep=TIMESTEP, seed=1, device="cpu"
    )
    steps, interval = length(2000, 20000), 100

    def diffusion(positions):
        """In A^2/ps, from the growth of the mean square displacement between 0.5 and 1 ps."""
        kept = np.array(positions)[3:]
        short, long = (((kept[lag:] - kept[:-lag]) ** 2).sum(axis=-1).mean() for lag in (1, 2))
        return (long - short) / (6 * interval * TIMESTEP / 1000)

    for seed in range(RUNS):
        start_in_lammps(deck, liquid, 3000, seed)
        deck.add(f"fix nvt all nvt temp 3000 3000 0.2\ndump path all custom {interval} {seed}.dump xu yu zu")
        deck.add(f"dump_modify path sort id header no\nrun {steps}")
    deck.run(ranks=1)
    theirs = [diffusion(np.loadtxt(deck.folder / f"{seed}.dump").reshape(-1, len(liquid), 3)) for seed in range(RUNS)]

    def ours(**options):
        frames = frames_in_freshet(
            deck, liquid, steps, temperature=3000, draw_velocities=True, interval=interval, **options
        )
        return [diffusion([atoms.positions for atoms in run]) for run in zip(*frames, strict=True)]

    precision = 0.06 * np.mean(theirs)
    assert abs(compare("diffusion in nvt", ours(ensemble="nvt"), theirs, precision)) < 4
    assert compare("diffusion with friction 10/ps", ours(ensemble="langevin", friction=10), theirs, precision) < -6
