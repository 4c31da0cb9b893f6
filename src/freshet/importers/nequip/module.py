"""A saved module of a NequIP model."""

from freshet.errors import ModelError
from freshet.importers.module import Module


class NequipModule(Module):
    family = "NequIP"
    upstream = "nequip"

    def expect(self, *kinds: str) -> Module:
        if self.saved.name.startswith(("OpenEquivariance", "CuEquivariance", "Triton")):
            raise ModelError(
                f"The {self.family} model was exported with {self.saved.name} layers ({self.path}). Use the "
                "*.nequip.zip that nequip-package makes, or export it without --modifiers."
            )
        return super().expect(*kinds)


class AllegroModule(NequipModule):
    family = "Allegro"
    upstream = "nequip-allegro"
