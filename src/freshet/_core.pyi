"""The binding of cpp/include/freshet.h. Failures raise freshet.errors' classes, MemoryError or ValueError."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

class Model:
    def __init__(self, content: bytes) -> None:
        """Validate and load the bytes of a `.freshet` file."""
    @property
    def cutoff(self) -> float: ...
    @property
    def elements(self) -> list[int]: ...

class Results:
    energy: float
    energies: NDArray[np.float64]  # [atoms]
    forces: NDArray[np.float64]  # [atoms, 3]
    virial: NDArray[np.float64]  # [6]: dE/dstrain in eV, as xx yy zz yz xz xy; stress = virial / volume
    virials: NDArray[np.float64] | None  # [atoms, 6]: each edge's share goes half to either end

class Engine:
    def __init__(
        self,
        model: Model,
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
        self, numbers: ArrayLike, positions: ArrayLike, cell: ArrayLike, pbc: ArrayLike, virials: bool = False
    ) -> Results:
        """Releases the GIL and runs signal handlers. Calls on one engine take turns. The arrays are new each time."""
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

def instruction_sets() -> list[str]:
    """Those of "avx512", "avx2" and "baseline" that this CPU runs, best first. FRESHET_ISA picks among them."""

def gpus() -> list[str]:
    """A description of each CUDA device; empty with no driver or device. DeviceError if the driver fails."""

def compile_kernels(
    model: Model,
    architecture: int,
    *,
    float64: bool = False,
    deterministic: bool = False,
    nvrtc: Sequence[str] = (),
    kernel_cache: str = "",
) -> int:
    """Compile the model's GPU kernels for, say, architecture 90, and return the binary's size. Needs no GPU."""
