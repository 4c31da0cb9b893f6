"""The model graph: what importers produce and the core runs.

A value has a row for every atom, every edge or every structure: that is its domain. A row is made of blocks. A block
has `channels` copies of a spherical tensor of one `degree`, in e3nn's real basis. Parity is not recorded, because
coupling tensors come with the model. Values are named by their index in `Graph.values`; each is written by one
operator, and operators are listed in running order. An operator's values are of atoms unless it says otherwise.

An edge runs from a sender j to a receiver i, with r = |r_j - r_i| below the cutoff and u = (r_j - r_i) / r.
Y_l(u) are e3nn's harmonics with "component" normalisation: Y_0 = 1 and Y_1 = sqrt(3) (x, y, z).

In shapes, E is the number of elements, and "E|1" is an axis of length 1 where all elements share the entry.
Units are eV and Angstrom. Field names are the model file's keys: renaming one changes the format.
A class's `first_version` is that of the first format to have it, if that is not 1.
"""

from freshet.graph.coulomb import Coulomb, PointCharges
from freshet.graph.edge_operators import AddElements, EdgeLayer, FrameSum, Gather, Gaussians, Project, Rotate, So2Linear
from freshet.graph.model import OWN_CODE, Dispersion, Graph, Limits, Routing
from freshet.graph.operators import (
    Bias,
    Broadcast,
    Contract,
    Convolve,
    Density,
    Gate,
    GatePart,
    Linear,
    Normalise,
    Operator,
    Path,
    Reciprocal,
    Repulsion,
    RmsNorm,
    StructureSum,
    Term,
)
from freshet.graph.radial import (
    Agnesi,
    BesselPairs,
    BumpPairs,
    LayerNorm,
    PairBasis,
    PairCutoffs,
    PairRadial,
    PolynomialEnvelope,
    Radial,
    XplorEnvelope,
)
from freshet.graph.state import ChargeAndSpin, Lookup, Response, State
from freshet.graph.values import Activation, Block, Domain, EdgeActivation, Experts, Floats, Input, Integers

__all__ = [
    "OWN_CODE",
    "Activation",
    "AddElements",
    "Agnesi",
    "BesselPairs",
    "Bias",
    "Block",
    "Broadcast",
    "BumpPairs",
    "ChargeAndSpin",
    "Contract",
    "Convolve",
    "Coulomb",
    "Density",
    "Dispersion",
    "Domain",
    "EdgeActivation",
    "EdgeLayer",
    "Experts",
    "Floats",
    "FrameSum",
    "Gate",
    "GatePart",
    "Gather",
    "Gaussians",
    "Graph",
    "Input",
    "Integers",
    "LayerNorm",
    "Limits",
    "Linear",
    "Lookup",
    "Normalise",
    "Operator",
    "PairBasis",
    "PairCutoffs",
    "PairRadial",
    "Path",
    "PointCharges",
    "PolynomialEnvelope",
    "Project",
    "Radial",
    "Reciprocal",
    "Repulsion",
    "Response",
    "RmsNorm",
    "Rotate",
    "Routing",
    "So2Linear",
    "State",
    "StructureSum",
    "Term",
    "XplorEnvelope",
]
