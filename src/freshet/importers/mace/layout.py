"""Checks that the layers agree on the order of a block's entries: by channel ("mul_ir") or by component ("ir_mul").

MACE can be set up with layers that disagree. It then scrambles channels with components, which no graph can do.
"""

from freshet.importers.mace.cueq_layers import FUSED_CONVOLUTION
from freshet.importers.module import Module

_CUEQ_LAYOUTS = {1: "mul_ir", 2: "ir_mul"}
_FIXED_LAYOUTS = {
    "e3nn.Linear": "mul_ir",
    "e3nn.TensorProduct": "mul_ir",
    "e3nn.FullyConnectedTensorProduct": "mul_ir",
    "e3nn.Gate": "mul_ir",
    "mace.SymmetricContraction": "mul_ir",
    FUSED_CONVOLUTION: "ir_mul",
}
# The layers whose features are not all scalars.
_LAYERS = ("linear_up", "conv_tp", "linear", "linear_1", "linear_res", "equivariant_nonlin", "linear_2", "skip_tp")


def check_layout(interactions: list[Module], products: list[Module]) -> None:
    layout = _configured(interactions[0].child("reshape"))
    for block in interactions + products:
        for name in (*_LAYERS, "reshape", "symmetric_contractions"):
            if name in block and _layouts(block.child(name)) - {layout}:
                raise block.child(name).refusal(f"does not have the layout {layout} of the layers around it")


def _layouts(layer: Module) -> set[str]:
    if layer.kind == "mace.reshape_irreps":
        return {_configured(layer)}
    if layer.kind == "mace.GatedEquivariantBlock":
        return {"ir_mul" if layer.setting("_layout_is_ir_mul") else "mul_ir"}
    if layer.package != "cuequivariance_torch":
        return {_FIXED_LAYOUTS[layer.kind]} if layer.kind in _FIXED_LAYOUTS else set()
    ends = {"transpose_in": "source", "transpose_in1": "source", "transpose_out": "target"}
    if layer.saved.name == "SymmetricContraction":
        del ends["transpose_in"]  # the product block always hands it ir_mul
    layouts = [layer.setting(name).attributes[end] for name, end in ends.items() if name in layer]
    return {_CUEQ_LAYOUTS[layout.arguments[0]] for layout in layouts}


def _configured(reshape: Module) -> str:
    return reshape.setting("cueq_config").attributes["layout_str"] if "cueq_config" in reshape else "mul_ir"
