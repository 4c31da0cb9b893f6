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


def require(module: Module, **settings: object) -> None:
    """Refuse a module whose settings differ from these, which is how a custom model shows its other wiring."""
    for name, expected in settings.items():
        if name in module and module.setting(name) != expected:
            raise module.refusal(f"sets {name} to {module.setting(name)!r:.80}, not {expected!r}")
