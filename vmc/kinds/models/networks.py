"""The kinds of model for spins on a regular lattice: convolutions and a transformer."""

import math
from typing import Annotated, ClassVar

import numpy as np
from flax import linen as nn

from vmc.config.fields import Count, Depth, OneOrMany, Width, require_whole_heads
from vmc.errors import InputError
from vmc.kernels.cuda.convolutions import ConvolutionSize
from vmc.kernels.cuda.tensor_cores import NetworkSize
from vmc.kernels.cuda.transformer import TransformerSize
from vmc.kinds.models.base import BuiltModel, Problem
from vmc.kinds.models.shallow import SpinModelKind
from vmc.models.cnn import CNN
from vmc.models.resnet import ResNet
from vmc.models.vit import ViT
from vmc.parallel import devices
from vmc.parallel.costs import Work
from vmc.spaces.base import is_local
from vmc.spaces.groups import Group
from vmc.systems import sectors
from vmc.systems.lattices import Lattice
from vmc.systems.sign_rule import spiral
from vmc.systems.space_group import lattice_group
from vmc.systems.spins.system import SpinSystem


def lattice_of(problem: Problem[SpinSystem]) -> Lattice:
    """Return the system's lattice, or refuse any other graph."""
    if not isinstance(problem.system.graph, Lattice):
        raise InputError("model.kind: that model needs a regular lattice. Use rbm, or your own.")
    return problem.system.graph


def _translations(problem: Problem[SpinSystem], stride: list[int] | int) -> Group | None:
    """Return the translations by whole strides, if the sector lets a model keep them."""
    if problem.sector is None or problem.sector.momentum is None:
        return None
    symmetry = lattice_group(lattice_of(problem), with_point_group=False)
    strides = symmetry.group[np.flatnonzero(~(symmetry.torus.points % stride).any(axis=1))]
    return strides if sectors.admits(problem.sector, problem.system, strides) else None


def work_on_a_card(size: NetworkSize, precision: str) -> Work:
    """Return the work of one amplitude, in the fused kernel if that can run it."""
    is_fused = size.fits and precision != "double"
    return Work(fused_flops=size.flops) if is_fused else Work(library_flops=size.flops)


def cnn_work(lattice: Lattice, width: int, depth: int, precision: str) -> Work:
    """Return the work of one ratio. A CPU's kernels compute only the cells near a flip again."""
    if devices.planned().is_gpu:
        size = ConvolutionSize("cnn", True, lattice.grid.size, 1, width, depth)
        return work_on_a_card(size, precision)
    reaches = range(2, 2 * depth + 2)
    cells = sum(math.prod(min(2 * reach + 1, n) for n in lattice.size) for reach in reaches)
    n_products = cells * 3 ** len(lattice.size) * width**2
    return Work(window_products=n_products, activations=cells * width)


class NetworkKind(SpinModelKind):
    """What the networks on a lattice share."""

    is_as_traced: ClassVar = True
    gains_from_float32: ClassVar = True
    has_half_precision: ClassVar = True

    width: Width
    """A network's channels."""
    spiral: bool = True
    """Whether phases spread the seam that a sign rule has on a period of odd length."""

    def build(self, problem: Problem[SpinSystem]) -> BuiltModel:
        """A projection spreads the seam by itself, and only a conserved S^z allows a spiral."""
        built, system = super().build(problem), problem.system
        is_wanted = self.spiral and problem.sector is None and self.dtype == "complex"
        conserves = is_local(system.space) and system.space.sums
        if not (is_wanted and conserves) or system.sign_rule is None or built.sign_rule is None:
            return built
        phases = spiral(system.sign_rule, lattice_of(problem))
        return built if phases is None else built._replace(sign_rule=built.sign_rule * phases)


class CNNKind(NetworkKind):
    """A residual convolutional network."""

    has_layers: ClassVar = False
    shares_translations: ClassVar = True

    depth: Depth
    """A network's layers, or its residual blocks."""

    def module(self, problem: Problem[SpinSystem]) -> nn.Module:
        """Return the model, invariant under translations if the sector allows."""
        is_complex, is_invariant = self.dtype == "complex", self.invariances(problem) is not None
        return CNN(lattice_of(problem).grid, self.width, self.depth, is_complex, is_invariant)

    def invariances(self, problem: Problem[SpinSystem]) -> Group | None:
        return _translations(problem, 1)

    def work(self, problem: Problem[SpinSystem], flops: float, precision: str) -> Work:
        return cnn_work(lattice_of(problem), self.width, self.depth, precision)


class ResNetKind(CNNKind):
    """A residual convolutional network that sums amplitudes."""

    def module(self, problem: Problem[SpinSystem]) -> nn.Module:
        is_complex, is_invariant = self.dtype == "complex", self.invariances(problem) is not None
        if is_complex and self.width % 2:
            raise InputError("model.width must be even: two channels make a complex number.")
        return ResNet(lattice_of(problem).grid, self.width, self.depth, is_complex, is_invariant)

    def work(self, problem: Problem[SpinSystem], flops: float, precision: str) -> Work:
        """On a card, a resnet is as fast as a CNN of its size."""
        if not devices.planned().is_gpu:
            return Work(model_flops=flops)
        return super().work(problem, flops, precision)


class ViTKind(NetworkKind):
    """A vision transformer with factored attention."""

    depth: Depth = 2
    heads: Count
    """The heads of attention. They must divide the width."""
    patch: Annotated[list[Count], OneOrMany]
    """The cells of a patch along each axis."""

    def module(self, problem: Problem[SpinSystem]) -> nn.Module:
        """Return the model, invariant under translations by whole patches if the sector allows."""
        grid = lattice_of(problem).grid
        if len(self.patch) != len(grid.size) or np.mod(grid.torus.matrix, self.patch).any():
            raise InputError(f"model.patch needs one divisor of each length in {list(grid.size)}.")
        require_whole_heads(self.heads, self.width)
        flags = self.dtype == "complex", self.invariances(problem) is not None
        return ViT(grid, tuple(self.patch), self.width, self.depth, self.heads, *flags)

    def invariances(self, problem: Problem[SpinSystem]) -> Group | None:
        return _translations(problem, self.patch)

    def work(self, problem: Problem[SpinSystem], flops: float, precision: str) -> Work:
        if not devices.planned().is_gpu:
            return Work(dense_flops=flops)
        patches = lattice_of(problem).grid.of_patches(self.patch).size
        size = TransformerSize("vit", True, patches, 1, self.width, self.depth, self.heads)
        return work_on_a_card(size, precision)
