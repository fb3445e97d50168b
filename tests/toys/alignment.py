"""A toy observable: how well the two spins of a pair line up."""

from flax import struct

from vmc.kinds.observables import ObservableKind
from vmc.measure.observables import one_for_each_name
from vmc.systems.spins.system import SpinSystem


class Alignment(struct.PyTreeNode):
    names = ("alignment",)
    n_channels = 1
    results = one_for_each_name

    def channels(self, psi, rows):
        products = rows.x[:, ::2] * rows.x[:, 1::2]
        return products.astype(float).mean(axis=1, keepdims=True)


ALIGNMENT = ObservableKind(lambda system: isinstance(system, SpinSystem), lambda _: Alignment())
