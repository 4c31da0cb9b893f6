"""A checkpoint's configuration, with SevenNet's defaults and its rules for old versions."""

import math
import re
from dataclasses import dataclass
from typing import Any, TypeVar

from freshet.errors import ModelError
from freshet.graph import PolynomialEnvelope, XplorEnvelope
from freshet.importers.sevennet import irreps
from freshet.importers.sevennet.activations import ScaledActivation, as_in_e3nn
from freshet.importers.sevennet.irreps import SCALAR, Feature, Irrep

_Setting = TypeVar("_Setting")


@dataclass
class Layer:
    outputs: list[Feature]
    messages: set[Irrep]  # what the convolution may produce
    self_connection_per_element: bool


@dataclass
class Heads:
    """SevenNet's "modalities". Some linear maps read the chosen one as extra one-hot scalars."""

    indices: dict[str, int]
    in_embedding: bool = False
    before_convolution: bool = False
    after_convolution: bool = False
    in_readout: bool = False


@dataclass
class Architecture:
    version: str
    elements: list[int]
    cutoff: float
    basis_size: int
    trained_frequencies: bool
    envelope: PolynomialEnvelope | XplorEnvelope
    harmonics: list[Irrep]
    solid_harmonics: bool
    embedding: list[Feature]
    layers: list[Layer]
    radial_widths: list[int]
    radial_activation: ScaledActivation
    scalar_activations: dict[int, ScaledActivation]  # by parity
    gate_activations: dict[int, ScaledActivation]
    biases: bool
    readout_widths: list[int]
    readout_activation: ScaledActivation | None  # None for the linear readout
    heads: Heads
    weights_in_output_order: bool  # else a convolution's radial outputs go by the path's input
    accelerated: bool  # trained with a library that keeps no e3nn coupling tensors in the file


class _Settings:
    def __init__(self, entries: dict[str, Any]) -> None:
        self._entries = entries

    def get(self, name: str, kind: type[_Setting], default: _Setting | None = None) -> _Setting:
        value = self._entries.get(name, default)
        if kind is float and type(value) is int:
            value = float(value)
        if not isinstance(value, kind):
            raise self.unsupported(name)
        return value

    def section(self, name: str) -> "_Settings":
        return _Settings(self.get(name, dict, {}))

    def flag(self, name: str, default: bool = False) -> bool:
        return self.get(name, bool, default)

    def integer(self, name: str, default: int, lowest: int, highest: int) -> int:
        value = self.get(name, int, default)
        self.require(name, lowest <= value <= highest)
        return value

    def widths(self, name: str, default: list[int]) -> list[int]:
        widths = self.get(name, list, default)
        self.require(name, all(type(width) is int and width > 0 for width in widths))
        return widths

    def texts(self, name: str, count: int, default: str) -> list[str]:
        """A list, or a single text that applies to every entry."""
        value = self._entries.get(name, default)
        texts = value if isinstance(value, list) else [value] * count
        self.require(name, len(texts) == count and all(isinstance(text, str) for text in texts))
        return texts

    def is_set(self, name: str) -> bool:
        return self._entries.get(name, False) is not False

    def allow_only(self, *names: str) -> None:
        for name in self._entries:
            self.require(name, name in names)

    def require(self, name: str, condition: bool) -> None:
        if not condition:
            raise self.unsupported(name)

    def unsupported(self, name: str) -> ModelError:
        found = f"sets {name!r} to {self._entries[name]!r:.200}" if name in self._entries else f"lacks {name!r}"
        return ModelError(f"The SevenNet checkpoint's configuration {found}, which Freshet doesn't support.")


def read_architecture(configuration: dict[str, Any]) -> Architecture:
    settings = _Settings(configuration)
    version = settings.get("version", str)
    numbers = re.match(r"(\d{1,6})\.(\d{1,6})\.", version)
    if numbers is None:
        raise settings.unsupported("version")
    release = int(numbers[1]), int(numbers[2])
    for name, only in (("_model_type", "E3_equivariant_model"), ("interaction_type", "nequip")):
        settings.require(name, settings.get(name, str, only) == only)
    settings.require("optimize_by_reduce", settings.flag("optimize_by_reduce", True))

    cutoff = settings.get("cutoff", float, 4.5)
    settings.require("cutoff", 0 < cutoff < math.inf)
    basis = settings.section("radial_basis")
    basis.require("radial_basis_name", basis.get("radial_basis_name", str, "bessel") == "bessel")
    basis.allow_only("radial_basis_name", "bessel_basis_num", "trainable_coeff")

    parity = -1 if settings.flag("is_parity", True) else 1
    harmonics = [Irrep(degree, parity**degree) for degree in range(_highest_degree(settings, "lmax_edge") + 1)]
    embedding, layers = _layers(settings, harmonics)
    perceptron = settings.flag("readout_as_fcn")
    return Architecture(
        version=version,
        elements=_elements(settings),
        cutoff=cutoff,
        basis_size=basis.integer("bessel_basis_num", 8, 1, 4096),
        trained_frequencies=basis.flag("trainable_coeff", True),
        envelope=_envelope(settings.section("cutoff_function")),
        harmonics=harmonics,
        solid_harmonics=not settings.flag("_normalize_sph", release >= (0, 10)),
        embedding=embedding,
        layers=layers,
        radial_widths=settings.widths("weight_nn_hidden_neurons", [64, 64]),
        radial_activation=as_in_e3nn(settings.get("act_radial", str, "silu")),
        scalar_activations=_activations(settings.section("act_scalar")),
        gate_activations=_activations(settings.section("act_gate")),
        biases=settings.flag("use_bias_in_linear"),
        readout_widths=settings.widths("readout_fcn_hidden_neurons", [30, 30]) if perceptron else [],
        readout_activation=as_in_e3nn(settings.get("readout_fcn_activation", str, "relu")) if perceptron else None,
        heads=_heads(settings),
        weights_in_output_order=release >= (0, 11) and version != "0.11.0.dev0",
        accelerated=settings.section("cuequivariance_config").flag("use")
        or settings.flag("use_flash_tp")
        or settings.flag("use_oeq"),
    )


def _elements(settings: _Settings) -> list[int]:
    indices = settings.get("_type_map", dict)
    settings.require("_type_map", len(indices) > 0 and _is_numbering(indices))
    settings.require("_type_map", all(type(number) is int and 0 <= number <= 118 for number in indices))
    return sorted(indices, key=indices.__getitem__)


def _is_numbering(indices: dict[Any, Any]) -> bool:
    numbers = list(indices.values())
    return all(type(number) is int for number in numbers) and sorted(numbers) == list(range(len(numbers)))


def _envelope(settings: _Settings) -> PolynomialEnvelope | XplorEnvelope:
    settings.allow_only("cutoff_function_name", "poly_cut_p_value", "cutoff_on")
    name = settings.get("cutoff_function_name", str, "poly_cut")
    if name == "XPLOR":
        return XplorEnvelope(settings.get("cutoff_on", float))
    settings.require("cutoff_function_name", name == "poly_cut")
    return PolynomialEnvelope(settings.get("poly_cut_p_value", float, 6.0))


def _highest_degree(settings: _Settings, override: str) -> int:
    degree = settings.integer(override, -1, -1, 9)
    return degree if degree > 0 else settings.integer("lmax", 1, 0, 9)


def _layers(settings: _Settings, harmonics: list[Irrep]) -> tuple[list[Feature], list[Layer]]:
    """The embedding's features, and the layers."""
    count = settings.integer("num_convolution_layer", 3, 1, 1000)
    channels = settings.integer("channel", 32, 1, 1 << 20)
    connections = settings.texts("self_connection_type", count, "nequip")
    settings.require("self_connection_type", set(connections) <= {"nequip", "linear"})
    manual = settings.is_set("irreps_manual")
    features = [[Feature(channels, SCALAR)]]
    if manual:
        features = [irreps.parse(text) for text in settings.texts("irreps_manual", count + 1, "")]

    layers = []
    for index, connection in enumerate(connections):
        last = index == count - 1
        products = {
            product
            for feature in features[index]
            for harmonic in harmonics
            for product in feature.irrep.products(harmonic)
            if product.parity == 1 or not last
        }
        if not manual:
            limit = 0 if last else _highest_degree(settings, "lmax_node")
            features.append([Feature(channels, irrep) for irrep in sorted(products) if irrep.degree <= limit])
        degrees = [feature.irrep.degree for feature in features[index + 1]]
        # The gate puts scalars first whatever the labels say, so any other order is not even equivariant.
        settings.require("irreps_manual", degrees == sorted(degrees, key=bool))
        messages = {product for product in products if product.degree <= max(degrees)}
        layers.append(Layer(features[index + 1], messages, connection == "nequip"))
    return features[0], layers


def _activations(settings: _Settings) -> dict[int, ScaledActivation]:
    return {1: as_in_e3nn(settings.get("e", str, "silu")), -1: as_in_e3nn(settings.get("o", str, "tanh"))}


def _heads(settings: _Settings) -> Heads:
    if not settings.flag("use_modality"):
        return Heads({})
    indices = settings.get("_modal_map", dict)
    settings.require("_modal_map", len(indices) > 0 and _is_numbering(indices))
    return Heads(
        {str(name): index for name, index in indices.items()},
        in_embedding=settings.flag("use_modal_node_embedding"),
        before_convolution=settings.flag("use_modal_self_inter_intro"),
        after_convolution=settings.flag("use_modal_self_inter_outro"),
        in_readout=settings.flag("use_modal_output_block"),
    )
