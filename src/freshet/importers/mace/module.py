"""A saved module of a MACE model."""

from freshet.errors import ModelError
from freshet.importers.module import Module

_CONVERTERS = {"cuequivariance": "mace_cueq_to_e3nn", "openequivariance": "python -m mace.cli.convert_oeq_e3nn"}


class MaceModule(Module):
    family = "MACE"
    upstream = "mace-torch"

    def refusal(self, reason: str) -> ModelError:
        error = super().refusal(reason)
        for package, command in _CONVERTERS.items():
            if self.package.startswith(package):
                return ModelError(f"{error} Or turn its {package} layers into e3nn's with `{command}`.")
        return error
