"""A saved module of a MACE model."""

from freshet.errors import ModelError
from freshet.importers.module import Module

_ACCELERATORS = ("cuequivariance", "openequivariance")


class MaceModule(Module):
    family = "MACE"
    upstream = "mace-torch"

    def expect(self, *kinds: str) -> Module:
        if self.package.startswith(_ACCELERATORS):
            raise ModelError(
                f"The MACE model was saved with {self.package} layers ({self.path}). Convert it back to e3nn layers "
                "with mace_cueq_to_e3nn or `python -m mace.cli.convert_oeq_e3nn`, and use the result."
            )
        return super().expect(*kinds)
