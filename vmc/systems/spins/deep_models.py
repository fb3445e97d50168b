"""The kinds of model for spins on a regular lattice: convolutions and a transformer."""

import math
from typing import Annotated, ClassVar

import numpy as np
from flax import linen as nn

from vmc.config.fields import Count, Depth, OneOrMany, Width, require_whole_heads
from vmc.config.schema import Model, Optimizer, Sampler
from vmc.errors import InputError
from vmc.kernels.cuda.convolutions import ConvolutionSize
from vmc.kernels.cuda.transformer import TransformerSize
from vmc.models.cnn import CNN
from vmc.models.fused import NetworkSize
from vmc.models.resnet import ResNet
from vmc.models.vit import ViT
from vmc.preconditioners.cost import SPEED_OF_FLOAT16
from vmc.samplers.metropolis import default_sweep_size
from vmc.spaces.groups import Group
from vmc.systems import sectors
from vmc.systems.kinds import Cost, Setting
from vmc.systems.lattices import Lattice
from vmc.systems.space_group import lattice_group
from vmc.systems.spins.shallow_models import SpinModelKind
from vmc.systems.spins.system import SpinSystem
from vmc.wavefunction.inspection import Outline

_WIDTHS, _STEPS_TO_CONVERGE = (8, 16, 24, 32), 1500
# On an H100: the narrowest network in one kernel, and one that goes through cuDNN or cuBLAS.
_FUSED_FLOPS, _LIBRARY_FLOPS = 1.5e14, 1e13


def _lattice(setting: Setting[SpinSystem]) -> Lattice:
    if not isinstance(setting.system.graph, Lattice):
        raise InputError("model.kind: that model needs a regular lattice. Use rbm, or your own.")
    return setting.system.graph


def _translations(setting: Setting[SpinSystem], stride: list[int] | int) -> Group | None:
    """Return those by whole strides, if the sector lets a model be invariant under them."""
    if setting.sector is None or setting.sector.momentum is None:
        return None
    symmetry = lattice_group(_lattice(setting), with_point_group=False)
    strides = symmetry.group[np.flatnonzero(~(symmetry.torus.points % stride).any(axis=1))]
    return strides if sectors.admits(setting.sector, setting.system, strides) else None


def _seconds_on_a_card(setting: Setting[SpinSystem], size: NetworkSize) -> float:
    """Estimate the time of one amplitude, in those of a core that `Capacity.speed` divides."""
    is_fused = size.fits and setting.run.precision != "double"
    return setting.device.speed * size.flops / (_FUSED_FLOPS if is_fused else _LIBRARY_FLOPS)


def _cost_on_a_card(
    setting: Setting[SpinSystem], size: NetworkSize, shapes: Outline, n_images: int
) -> Cost:
    gain = 1 if setting.run.precision == "double" else SPEED_OF_FLOAT16
    return Cost(n_images * _seconds_on_a_card(setting, size), shapes.n_parameters // gain)


def _convolutions(setting: Setting[SpinSystem], width: int, depth: int) -> ConvolutionSize:
    """Return a size that is as fast as that of either network."""
    return ConvolutionSize("cnn", True, _lattice(setting).grid.size, 1, width, depth)


def _ratio_seconds(setting: Setting[SpinSystem], width: int, depth: int) -> float:
    """Estimate one core's time for the cells of a CNN that are computed again after a move."""
    if setting.device.fuses_networks:
        return _seconds_on_a_card(setting, _convolutions(setting, width, depth))
    size, reaches = _lattice(setting).size, range(2, 2 * depth + 2)
    cells = sum(math.prod(min(2 * reach + 1, n) for n in size) for reach in reaches)
    return cells * width * (7e-11 * 3 ** len(size) * width + 1e-9)


def _n_samples(setting: Setting[SpinSystem], width: int) -> int:
    """A wider network has more directions to tell apart."""
    return setting.device.n_samples(256 if width <= _WIDTHS[0] else 512)


class CNNKind(SpinModelKind):
    """A residual convolutional network."""

    has_layers: ClassVar = False
    shares_translations: ClassVar = True
    has_half_precision: ClassVar = True

    width: Width
    depth: Depth

    @classmethod
    def defaults(cls, given: Model, setting: Setting[SpinSystem]) -> Model:
        """Fill in the widest layers that still leave one rank enough steps."""
        system, device, size = setting.system, setting.device, _lattice(setting).size
        # Correlations fall slowly along a chain, where depth is cheap.
        depth = given.get("depth", min(max(size[0] // 8, 2), 8) if len(size) == 1 else 2)

        def step_seconds(width: int) -> float:
            n_ratios = _n_samples(setting, width) * (system.space.size / 2 + system.n_connected)
            return device.step_seconds(n_ratios * _ratio_seconds(setting, width, depth))

        widths = [device.width * width for width in _WIDTHS]
        allowed = 60 * (setting.run.max_minutes or 0) / _STEPS_TO_CONVERGE
        width = max((each for each in widths if step_seconds(each) <= allowed), default=widths[0])
        return SpinModelKind.defaults(given, setting).filled(width=width, depth=depth)

    def module(self, setting: Setting[SpinSystem]) -> nn.Module:
        """Return the model, invariant under translations if the sector allows."""
        is_complex, is_invariant = self.dtype == "complex", self.invariances(setting) is not None
        return CNN(_lattice(setting).grid, self.width, self.depth, is_complex, is_invariant)

    def invariances(self, setting: Setting[SpinSystem]) -> Group | None:
        return _translations(setting, 1)

    def sampler_defaults(self, given: Sampler, setting: Setting[SpinSystem]) -> Sampler:
        """Its moves cost as much as its local energy, so a sweep takes half as many."""
        n_proposals = setting.system.space.size // (1 if setting.system.unary_levels else 2)
        sweep_size = default_sweep_size(n_proposals)
        return given.filled(n_samples=_n_samples(setting, self.width), sweep_size=sweep_size)

    def cost(self, setting: Setting[SpinSystem], shapes: Outline, n_images: int) -> Cost:
        """A CPU's kernels compute only the cells near a flip."""
        if setting.device.fuses_networks:
            size = _convolutions(setting, self.width, self.depth)
            return _cost_on_a_card(setting, size, shapes, n_images)
        return Cost(n_images * _ratio_seconds(setting, self.width, self.depth), shapes.n_parameters)


class ResNetKind(SpinModelKind):
    """A residual convolutional network that sums amplitudes."""

    has_layers: ClassVar = False
    shares_translations: ClassVar = True
    has_half_precision: ClassVar = True
    width: Width
    depth: Depth

    @classmethod
    def defaults(cls, given: Model, setting: Setting[SpinSystem]) -> Model:
        """Fill in enough blocks to see across the lattice: each reaches two cells further."""
        depth = min(max(math.ceil(max(_lattice(setting).size) / 4), 2), 8) * setting.device.width
        given = given.filled(width=16 * setting.device.width, depth=depth)
        return SpinModelKind.defaults(given, setting)

    def module(self, setting: Setting[SpinSystem]) -> nn.Module:
        is_complex, is_invariant = self.dtype == "complex", self.invariances(setting) is not None
        if is_complex and self.width % 2:
            raise InputError("model.width must be even: two channels make a complex number.")
        return ResNet(_lattice(setting).grid, self.width, self.depth, is_complex, is_invariant)

    def invariances(self, setting: Setting[SpinSystem]) -> Group | None:
        return _translations(setting, 1)

    def cost(self, setting: Setting[SpinSystem], shapes: Outline, n_images: int) -> Cost:
        if not setting.device.fuses_networks:
            return super().cost(setting, shapes, n_images)
        size = _convolutions(setting, self.width, self.depth)
        return _cost_on_a_card(setting, size, shapes, n_images)

    def optimizer_defaults(self, given: Optimizer, setting: Setting[SpinSystem]) -> Optimizer:
        """Its weights differ widely in how noisy their steps are."""
        if setting.sector is not None and not (setting.is_warm or setting.may_be_excited):
            given = given.filled(staged_share=0.6)
        return given.filled(kind="march", averaged_share=0.05)


class ViTKind(SpinModelKind):
    """A vision transformer with factored attention."""

    has_half_precision: ClassVar = True

    width: Width
    depth: Depth = 2
    heads: Count
    patch: Annotated[list[Count], OneOrMany]

    @classmethod
    def defaults(cls, given: Model, setting: Setting[SpinSystem]) -> Model:
        """Fill in patches of two cells along each axis that allows it."""
        width = given.get("width", 32 * setting.device.width)
        patch = [1 if (axis % 2).any() else 2 for axis in _lattice(setting).torus.matrix.T]
        given = given.filled(width=width, heads=math.gcd(width, 4), patch=patch)
        return SpinModelKind.defaults(given, setting)

    def module(self, setting: Setting[SpinSystem]) -> nn.Module:
        """Return the model, invariant under translations by whole patches if the sector allows."""
        grid = _lattice(setting).grid
        if len(self.patch) != len(grid.size) or np.mod(grid.torus.matrix, self.patch).any():
            raise InputError(f"model.patch needs one divisor of each length in {list(grid.size)}.")
        require_whole_heads(self.heads, self.width)
        flags = self.dtype == "complex", self.invariances(setting) is not None
        return ViT(grid, tuple(self.patch), self.width, self.depth, self.heads, *flags)

    def invariances(self, setting: Setting[SpinSystem]) -> Group | None:
        return _translations(setting, self.patch)

    def cost(self, setting: Setting[SpinSystem], shapes: Outline, n_images: int) -> Cost:
        if not setting.device.fuses_networks:
            return super().cost(setting, shapes, n_images)
        patches = _lattice(setting).grid.of_patches(self.patch).size
        size = TransformerSize("vit", True, patches, 1, self.width, self.depth, self.heads)
        return _cost_on_a_card(setting, size, shapes, n_images)
