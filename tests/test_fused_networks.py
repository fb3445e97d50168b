"""The kernels of whole networks, on the emulator, against the networks in JAX."""

import dataclasses
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vmc
from assembler import assemble
from benchmarks.references import on_lattice
from emulator import emulating
from launch import python
from oracles import ring
from tiers import cases, slow
from vmc.job import entry
from vmc.kernels.cuda import compiler, tensor_cores
from vmc.kernels.cuda.convolutions import ConvolutionSize
from vmc.kernels.cuda.tensor_cores import NetworkInputs
from vmc.kernels.cuda.transformer import TransformerSize
from vmc.models.cnn import CNN
from vmc.models.resnet import ResNet
from vmc.models.verification.comparison import as_json
from vmc.models.verification.networks import random_parameters
from vmc.models.vit import ViT
from vmc.parallel import devices
from vmc.spaces.base import probe_states
from vmc.spaces.grid import Grid
from vmc.spaces.groups import Group
from vmc.spaces.torus import Torus
from vmc.wavefunction.precision import in_precision
from vmc.wavefunction.psi import Ansatz, Wavefunction

pytestmark = pytest.mark.usefixtures("emulated")


@pytest.fixture
def emulated():
    with emulating():
        yield


TILTED = Torus.of([[3, 2], [-2, 3]])
# Nothing divides these sizes. Each has its model and its sites.
NETWORKS = {
    "tilted resnet": (ResNet(Grid(TILTED.size, (True, True), TILTED), 18, 1), 13),
    "open cnn with a basis": (CNN(Grid((3, 5), (False, True)), 5, 1, is_invariant=False), 45),
    "transformer": (ViT(Grid((6, 6), (True, False)), (2, 1), 21, 1, 3, is_invariant=False), 36),
    "real resnet on a chain": (ResNet(Grid((71,), (True,)), 7, 1, complex_output=False), 71),
    "wide cnn in space": (CNN(Grid((2, 3, 2), (True, False, True)), 70, 1, False), 12),
    "deep transformer": (ViT(Grid((7,), (True,)), (1,), 10, 2, 1, False), 7),
}
QUICK = cases(NETWORKS, slow_ones=[*NETWORKS][3:])


def wavefunction(model, n_sites, count=37):
    rng = np.random.default_rng(0)
    x = rng.choice(np.array([-1, 1], np.int8), (count, n_sites))
    params = jax.device_put(random_parameters(model, x, rng))
    return Wavefunction(Ansatz(model, "complex", 64, "cuda"), params, {}), x


quick, plain = jax.jit(Wavefunction.quick_log_amplitudes), jax.jit(Wavefunction.log_amplitudes)


@pytest.mark.parametrize("name", QUICK)
def test_the_kernel_equals_the_jax_form_in_either_precision_anywhere_in_a_batch(name):
    psi, x = wavefunction(*NETWORKS[name])
    half, single, exact = psi.in_precision("half"), psi.in_precision("mixed"), plain(psi, x)
    assert (psi.kernels_for_flips, half.kernels_for_flips) == ("general", "cuda")

    def errors(found, expected):
        return np.abs(np.expm1(found - expected)) / np.std(exact)

    assert errors(quick(single, x), exact).max() < 2e-5
    # Where float32 leaves a sum on the other side of a tie, the next layer rounds the other way.
    found, rounded = quick(half, x), plain(half, x)
    assert np.median(errors(found, rounded)) < np.median(errors(rounded, exact)) / 5
    assert 1e-5 < errors(found, exact).max() < 2e-2
    np.testing.assert_array_equal(quick(half, np.roll(x, 5, axis=0)), np.roll(found, 5))


@pytest.mark.parametrize("name", QUICK[:3])
@pytest.mark.parametrize("n_pieces", [1, slow(2)])
def test_each_source_assembles(name, n_pieces, tmp_path):
    psi, _ = wavefunction(*NETWORKS[name])
    assemble(psi.in_precision("half").ask_updates(lambda u: u.size).program(n_pieces), tmp_path)


@pytest.mark.parametrize("name", QUICK[:3])
def test_an_overflow_of_a_weight_or_an_activation_is_never_finite(name):
    psi, x = wavefunction(*NETWORKS[name])
    half, layer = psi.in_precision("half"), "LayerNorm_1" if "former" in name else "LatticeConv_0"
    first = "Dense_0" if "former" in name else "LatticeConv_0"
    for owner, key in ((first, "kernel"), (layer, "bias")):
        leaf = psi.params[owner][key]
        large = psi.params | {owner: psi.params[owner] | {key: leaf.at[..., 0].set(1e6)}}
        assert not np.isfinite(quick(half.replace(params=large), x)).any()


def test_the_features_are_those_of_the_last_layer():
    psi, x = wavefunction(*NETWORKS["tilted resnet"], count=5)
    updates = psi.ansatz.model.updates({"params": in_precision(psi.params, "mixed")})
    inputs = NetworkInputs(jnp.asarray(x), jnp.full((5, 1), -1), Group.trivial(13))
    features = np.asarray(updates.network().features(inputs), float)
    assert features.shape == (5, 13, 18)
    found = np.exp(features[..., ::2] + 1j * features[..., 1::2]).mean(axis=(1, 2))
    np.testing.assert_allclose(found, np.exp(plain(psi, x)), rtol=1e-5)


PROJECTED = {
    "spins 1 at a momentum": (
        on_lattice("heisenberg", "chain", [5], s=1, j=[1, 0.4]),
        {"kind": "resnet", "width": 6, "depth": 1, "momentum": [2], "spin_flip": 0},
    ),
    "signs inside the projection": (
        on_lattice("heisenberg", "square", [4, 2], j=[1, 0.5]),
        {"kind": "vit", "width": 8, "depth": 1, "momentum": [2, 0], "spin_flip": 1},
    ),
}


@pytest.mark.parametrize("name", cases(PROJECTED, slow_ones=["signs inside the projection"]))
def test_a_configs_samples_and_local_energies_equal_those_of_the_general_path(name, tmp_path):
    system, model = PROJECTED[name]
    tables = {"run": {"precision": "mixed"}, "sampler": {"n_samples": 24, "n_chains": 8}}
    plan = entry.prepare({"system": system, "model": model, "output": str(tmp_path)} | tables)
    chains, x = plan.algorithm.chains, probe_states(plan.system.space, 1)
    params = random_parameters(plan.psi.ansatz.model, x, np.random.default_rng(0))
    psi, found = plan.psi.replace(params=jax.device_put(params)), []
    assert psi.kernels_for_flips == "cuda"
    for each in (psi, psi.with_kernels("general")):
        _, batch = chains.sample(each, chains.scatter(), 0, 0)
        found.append((batch.walkers, plan.algorithm.local_values(each, batch)))
    np.testing.assert_array_equal(found[0][0], found[1][0])
    np.testing.assert_allclose(found[0][1], found[1][1], rtol=1e-3, atol=1e-3)


def test_a_rule_of_ones_own_samples_on_the_kernel():
    class Exchanges(vmc.ExchangeRule):
        def propose(self, memo, x, noise):
            return super().propose(memo, x, noise)

    psi, _ = wavefunction(ResNet(Grid((6,), (True,)), 4, 1), 6)
    comm, key, half = vmc.start(), jax.random.key(0), psi.in_precision("half")
    batches = []
    for rule in (Exchanges, vmc.ExchangeRule):
        sampler = vmc.Metropolis(rule(vmc.SpinSpace(6, 0), ring(6)), n_samples=16, n_chains=4)
        batches.append(jax.jit(sampler.sample)(half, sampler.init(key, comm), key, comm)[1])
    np.testing.assert_array_equal(batches[0].walkers, batches[1].walkers)


def test_an_old_card_and_a_network_that_does_not_fit_take_the_jax_form():
    psi = wavefunction(*NETWORKS["tilted resnet"])[0].in_precision("mixed")
    with devices.planning_for(dataclasses.replace(devices.planned(), has_tensor_cores=False)):
        assert psi.kernels_for_flips == "general"
    wide, _ = wavefunction(ResNet(Grid((4,), (True,)), 130, 1), 4)
    assert wide.in_precision("mixed").kernels_for_flips == "general"


@pytest.mark.parametrize("name", cases([*list(NETWORKS)[:2], "wide cnn in space"], slow_ones=[]))
def test_a_cards_convolutions_and_their_derivatives_equal_the_windows(name):
    psi, x = wavefunction(*NETWORKS[name], count=3)

    def values_and_rows(params):
        def one(params, x):
            return psi.replace(params=params).log_model(x[None])[0].real

        return jax.vmap(jax.value_and_grad(one), (None, 0))(params, x)

    expected = jax.jit(values_and_rows)(psi.params)
    with devices.planning_for(devices.named_card("h100")):
        traced = jax.jit(lambda params: values_and_rows(params)).trace(psi.params)
    assert "conv_general_dilated" in str(traced.jaxpr)
    found = traced.lower().compile()(psi.params)
    jax.tree.map(lambda *both: np.testing.assert_allclose(*both, atol=1e-12), found, expected)


@given(st.integers(1, 1200), st.integers(1, 128), st.integers(1, 20), st.sampled_from([1, 2]))
def test_a_tiling_that_fits_covers_its_rows(n_cells, n_channels, n_heads, n_pieces):
    size = ConvolutionSize("cnn", True, (n_cells,), 1, n_channels, 1)
    group, tiles, n_warps, _ = tiling = size.tiling(n_pieces)
    assert n_warps // size.n_slices * tiles * 16 >= group * n_cells
    assert tiling.fits or not size.fits
    assert size.fits or n_cells * size.width > 2**14

    size = TransformerSize(
        "vit", True, (n_cells,), 4, n_heads * -(-n_channels // n_heads), 1, n_heads
    )
    group, tiles, n_warps, _ = tiling = size.tiling(n_pieces)
    assert n_warps * tiles * 16 == group * tensor_cores.whole(n_cells)
    assert tiling.fits or not size.fits


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("  __syncthreads();\n  add_convolution<BLOCKS>", "  add_convolution<BLOCKS>"),
        slow("(3 - 2 * u)", "(3.01f - 2 * u)"),
    ],
)
def test_the_check_before_first_use_finds_a_missing_barrier_and_a_small_slip(
    right, wrong, tmp_path
):
    source = shutil.copytree(compiler.SOURCES, tmp_path / "sources") / "convolutions.cu"
    assert right in source.read_text()
    source.write_text(source.read_text().replace(right, wrong))
    size = as_json(ConvolutionSize("resnet", True, (13, 11), 1, 4, 1))
    arguments = "-m", "emulator", "vmc.models.verification.comparison", size
    done = python(*arguments, env={"EMULATED_SOURCES": str(source.parent)})
    assert done.returncode == 1
    assert "their ratios differ" in done.stderr
