"""The binding of cpp/include/freshet.h. Failures raise freshet.errors' classes, MemoryError or ValueError."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

class _State(Protocol):
    """A structure's total charge and spin multiplicity, for a model that reads them."""

    @property
    def charge(self) -> float | None: ...
    @property
    def spin(self) -> float | None: ...

class Model:
    def __init__(self, content: bytes = ..., *, descriptor: int = ...) -> None:
        """Load a `.freshet` file, as bytes or open. If it is damaged, the error's `fault` says how."""
    def output_width(self, name: str) -> int:
        """The entries in an atom's row of a named output, or 0 if there is none."""
    def for_gradients(self, name: str) -> Model:
        """A model whose engines serve only `compute_gradient`, for this output."""
    def plan(self, backend: str, float64: bool = False) -> str:
        """The passes, steps and buffers for "cpu" or "cuda", as text."""
    @property
    def cutoff(self) -> float: ...
    @property
    def elements(self) -> list[int]: ...
    @property
    def is_long_range(self) -> bool:
        """Whether it has Coulomb sums."""
    @property
    def float32_length(self) -> float:
        """In A. Float32 can't be trusted with a longer structure. It is infinite for most models."""

class Results:
    energy: float
    energies: NDArray[np.float64]  # [atoms]
    forces: NDArray[np.float64]  # [atoms, 3]
    virial: NDArray[np.float64]  # [6]: dE/dstrain in eV, as xx yy zz yz xz xy; stress = virial / volume
    virials: NDArray[np.float64] | None  # [atoms, 6]: each edge's share goes half to either end

class Engine:
    def __init__(
        self,
        model: Model | Sequence[Model],  # several give their mean
        backend: str,  # "reference", "cpu" or "cuda"
        *,
        float64: bool = False,
        deterministic: bool = False,
        gpu: int = 0,
        threads: int = 0,  # 0: OMP_NUM_THREADS, or else the affinity mask
        nvrtc: Sequence[str] = (),  # library paths to try before the system's
        kernel_cache: str = "",  # a folder; empty for none
    ) -> None: ...
    def compute(
        self,
        numbers: ArrayLike,
        positions: ArrayLike,
        cell: ArrayLike,
        pbc: ArrayLike,
        virials: bool = False,
        state: _State | None = None,
    ) -> Results:
        """Releases the GIL and runs signal handlers. Calls on one engine take turns. The arrays are new each time."""
    def compute_output(
        self,
        name: str,
        numbers: ArrayLike,
        positions: ArrayLike,
        cell: ArrayLike,
        pbc: ArrayLike,
        state: _State | None = None,
    ) -> NDArray[np.float64]:
        """One of the model's named outputs. An atom's row goes by block, then component, then channel."""
    def output_width(self, name: str) -> int:
        """0 unless all of its models have the output alike."""
    def read_output(self, name: str, atoms: int) -> NDArray[np.float64]:
        """The same from the latest computation, which had this many atoms."""
    def compute_gradient(
        self,
        weights: ArrayLike,
        numbers: ArrayLike,
        positions: ArrayLike,
        cell: ArrayLike,
        pbc: ArrayLike,
        state: _State | None = None,
    ) -> NDArray[np.float64]:
        """[atoms, 3]: the gradient of the sum of the output's entries times the weights."""
    @property
    def description(self) -> str:
        """The back end in words, such as "cpu (avx2, 2 threads, float32)"."""
    @property
    def threads(self) -> int: ...
    @property
    def list_builds(self) -> int:
        """How often the neighbour list has been built."""
    @property
    def memory(self) -> int:
        """Bytes of weights, tables and work arrays held on the engine's device."""

def compute_committee(
    engines: Sequence[Engine],
    numbers: ArrayLike,
    positions: ArrayLike,
    cell: ArrayLike,
    pbc: ArrayLike,
    virials: bool = False,
    state: _State | None = None,
) -> list[Results]:
    """Each engine's results, over the neighbour list of the first one with the longest cutoff."""

class Outcome:
    """After an error, the positions and cell are the last that could be evaluated, and `results` may be None."""

    label: int
    error: str | None
    converged: bool
    steps: int
    positions: NDArray[np.float64]
    cell: NDArray[np.float64]
    results: Results | None  # at these positions, with no constraint applied
    outputs: dict[str, NDArray[np.float64]]  # the batch's, with the results
    charge: float  # of the job's state, or 0
    trajectory: list[Outcome]  # before the first step and after each, if the batch keeps them
    def as_tuple(self) -> tuple[Any, ...]:
        """The fields of `freshet.core.jobs.Ending` up to the trajectory, as plain tuples and lists."""

class Batch:
    """Structures that relax together. With no steps, each is evaluated once. One thread uses it at a time."""

    def __init__(
        self,
        engine: Engine,
        *,
        optimizer: str = "lbfgs",  # or "fire"
        steps: int = 0,
        fmax: float = 0.05,
        pressure: float = 0.0,  # eV/A^3
        mask: ArrayLike | None = None,  # [3, 3]: the strains that may change
        atoms: int = 0,  # the most in one launch; 0: enough to fill the device, as far as memory allows
        constant_volume: bool = False,
        constant_shape: bool = False,
        trajectories: bool = False,
        outputs: Sequence[str] = (),  # with these and no steps, a model may lack an energy, which is then NaN
    ) -> None: ...
    @property
    def has_room(self) -> bool:
        """Whether the next launch could take more. What is added beyond that waits."""
    def add(
        self,
        label: int,
        numbers: ArrayLike,
        positions: ArrayLike,
        cell: ArrayLike,
        pbc: ArrayLike,
        relax_cell: bool = False,
        fixed: ArrayLike | None = None,  # [atoms, 3]: Cartesian coordinates that only move with the cell
        rotations: ArrayLike | None = None,  # [operations, 3, 3]: the symmetry to keep, acting on Cartesian columns
        images: ArrayLike | None = None,  # [operations, atoms]: where each operation takes each atom
        state: _State | None = None,
        pressure: float = 0.0,  # added to the batch's
        single_point: bool = False,  # whatever the batch's steps
        springs: ArrayLike | None = None,  # [springs, 7]: the fields of a freshet_spring
    ) -> None:
        """Copies the arrays. A bad structure raises nothing here: its outcome has the error."""
    def advance(self) -> list[Outcome]:
        """Step until some structures end, and return them; none if the batch is empty. Releases the GIL."""
    @property
    def atom_steps(self) -> int:
        """The atoms evaluated so far, over all launches."""

class Frame:
    step: int
    positions: NDArray[np.float64]  # never wrapped
    cell: NDArray[np.float64]
    momenta: NDArray[np.float64]
    results: Results  # the model's alone
    force_deviations: NDArray[np.float64]  # [atoms]; zeros unless the engine is a mean
    spring_energy: float
    supplied_energy: float  # by the thermostat and the barostat
    pressure_times_volume: NDArray[np.float64]  # [3, 3], with a barostat
    stopped: bool
    error: str | None  # why it broke down

class Dynamics:
    """Replicas that move together, in ASE's units. One thread uses it at a time."""

    def __init__(
        self,
        engine: Engine,
        *,
        timestep: float,
        friction: float = 0.0,  # of BAOAB Langevin dynamics; with none, velocity Verlet
        cell_mobility: float = 0.0,  # of stochastic cell rescaling: compressibility over relaxation time
        seed: int = 0,  # with the replica's index, the step and the atom's index, it fixes each random number
        free_centre_of_mass: bool = False,  # thermostat it too, in place of holding it at rest
        rescaling_rate: float = 0.0,  # of Bussi's thermostat
        max_force_deviation: float = 0.0,  # past which a replica stops; 0 for none
    ) -> None: ...
    def add(
        self,
        numbers: ArrayLike,
        positions: ArrayLike,
        cell: ArrayLike,
        pbc: ArrayLike,
        *,
        masses: ArrayLike,
        momenta: ArrayLike,
        fixed: ArrayLike | None = None,  # [atoms, 3]
        thermal_energy: ArrayLike = 0.0,  # kT, or a ramp of it: [points, 2], each a step and a value
        pressure: ArrayLike = 0.0,  # likewise
        step: int = 0,
        state: _State | None = None,
        free_directions: ArrayLike | None = None,  # [atoms, 3, 3]
        bonds: ArrayLike | None = None,  # [bonds, 6]
        springs: ArrayLike | None = None,  # [springs, 7]
        fix_centre_of_mass: bool = False,
        degrees_of_freedom: int = 0,
        strains: ArrayLike | None = None,  # [strains, 3, 3]
        supplied_energy: float = 0.0,
        stopped: bool = False,
    ) -> None:
        """Before the first run. See freshet_replica; a row of bonds or springs has the fields of its C struct."""
    def run(self, until: int) -> None:
        """Take each replica to this step; with none to take, it still evaluates. Releases the GIL.

        After a StructureError or an interrupt, each replica is at its last complete step, and they may differ by one.
        One that has broken down is stopped, and the next run goes on with the others.
        """
    def frames(self) -> list[Frame]:
        """One for each replica. Needs a run whose first evaluation succeeded."""

class Product:
    """A tensor product, as cpp/include/freshet_convolution.h describes it.

    A block is (channels, degree). A path is (input, output, first harmonic, mixes, first weight, stride, coupling).
    """

    def __init__(
        self,
        inputs: Sequence[tuple[int, int]],
        outputs: Sequence[tuple[int, int]],
        paths: Sequence[tuple[int, int, int, bool, int, int, NDArray[np.float64]]],
        harmonics: int,
        weights: int,
    ) -> None: ...
    def compile(
        self,
        architecture: int,
        shared_bytes: int,
        *,
        float64: bool = False,
        nvrtc: Sequence[str] = (),
        kernel_cache: str = "",
    ) -> int: ...

class Convolution:
    """Arrays are addresses, or 0, and are not checked. `edges` holds the fields of a freshet_edges."""

    def __init__(
        self,
        product: Product,
        *,
        gpu: int = -1,
        float64: bool = False,
        threads: int = 0,
        nvrtc: Sequence[str] = (),
        kernel_cache: str = "",
    ) -> None: ...
    def order(self, edges: Sequence[int], senders: int, receivers: int, /) -> None: ...
    def derive(
        self,
        edges: Sequence[int],
        hidden: int,
        factors: Sequence[int],
        tangents: Sequence[int],
        results: Sequence[int],
        allocate: Callable[[int], object],
        /,
    ) -> None: ...

def instruction_sets() -> list[str]:
    """Those of "avx512", "avx2" and "baseline" that this CPU runs, best first. FRESHET_ISA picks among them."""

def gpus() -> list[str]:
    """A description of each CUDA device; empty with no driver or device. DeviceError if the driver fails."""

def compile_kernels(
    model: Model | None,  # None for those of molecular dynamics
    architecture: int,
    *,
    float64: bool = False,
    deterministic: bool = False,
    nvrtc: Sequence[str] = (),
    kernel_cache: str = "",
) -> int:
    """Compile the model's GPU kernels for, say, architecture 90, and return the binary's size. Needs no GPU."""
