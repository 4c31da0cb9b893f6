"""The embedding of the total charge and spin, as in OMOL."""

from typing import Any

import numpy as np

from freshet.graph import Block, ChargeAndSpin, Floats, Graph, Lookup, Response
from freshet.importers.mace.torch_layers import dense, sequence
from freshet.importers.module import Module

_CHARGE, _SPIN = "total_charge", "total_spin"


def add_joint_embedding(graph: Graph, module: Module) -> int:
    specs: dict[str, dict[str, Any]] = module.expect("mace.GenericJointEmbedding").setting("specs")
    for name, spec in specs.items():
        if name not in (_CHARGE, _SPIN) or spec["per"] != "graph":
            raise module.refusal(f"reads {name} for each {spec['per']}, which is not the total charge or spin")
    projection, _ = sequence(module.child("project"), "Linear", "SiLU")
    matrix = projection.tensor("weight").T
    shares = np.split(matrix, np.cumsum([spec["emb_dim"] for spec in specs.values()])[:-1])
    functions = {
        name: _function(module.child("embedders").child(name), spec, share)
        for (name, spec), share in zip(specs.items(), shares, strict=True)
    }
    output = graph.add_value([Block(matrix.shape[1], 0)])
    graph.operators.append(ChargeAndSpin(output, functions.get(_CHARGE), functions.get(_SPIN)))
    return output


def _function(module: Module, spec: dict[str, Any], projection: Floats) -> Lookup | Response:
    if spec["type"] == "categorical":
        offset = spec.get("offset", 0)
        if "max_norm" in module.expect("torch.Embedding") or offset != int(offset):
            raise module.refusal("is not a plain table of whole numbers")
        return Lookup(-int(offset), module.tensor("weight") @ projection)
    first, _, second = sequence(module, "Linear", "SiLU", "Linear")
    (slopes, offsets), (weight, bias) = dense(first), dense(second)
    if len(slopes) != 1:
        raise module.refusal("reads more than one number")
    return Response(slopes[0], offsets, weight @ projection, bias @ projection)
