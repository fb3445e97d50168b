"""Which card each rank takes, and whether messages go from card to card."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launch import PROGRAMS, succeed
from vmc.parallel import cards
from vmc.parallel.launcher import detect_launch, without_a_launch
from vmc.parallel.resources import Offer, divide

ALL = [f"nvidia{k}" for k in range(4)]
UUIDS = [f"GPU-{k}a8f" for k in range(4)]

# For each rank of a host: CUDA_VISIBLE_DEVICES, the files that it may open, and its right card.
LAYOUTS = {
    "mpirun, without a scheduler": [(None, ALL, name) for name in ALL],
    "mpirun -x, with some of the cards": [("3,1", ALL, "nvidia3"), ("3,1", ALL, "nvidia1")],
    "a wrapper that binds by the local rank": [(str(k), ALL, ALL[k]) for k in (2, 0, 3, 1)],
    "--gpus-per-node": [("0,1,2,3", ALL, name) for name in ALL],
    "--gres, with a part of the host in a cgroup": [("0,1", ALL[2:], name) for name in ALL[2:]],
    "--gpus-per-task, in cgroups": [("0", [name], name) for name in ALL],
    "--gpus-per-task=2": [("0,1", ALL, "nvidia0"), ("2,3", ALL, "nvidia2")],
    "--gpus-per-task=2, in cgroups": [("0,1", ALL[:2], "nvidia0"), ("0,1", ALL[2:], "nvidia2")],
    "--gpu-bind=closest": [(("0,1", "2,3")[k % 2], ALL, ALL[(0, 2, 1, 3)[k]]) for k in range(4)],
    "--gpu-bind=map_gpu": [(str(k), ALL, ALL[k]) for k in (3, 2, 1, 0)],
    "--gpu-bind=mask_gpu, overlapping": [("0,1", ALL, "nvidia1"), ("0", ALL, "nvidia0")],
    "masks in a ring": [("0,1", ALL, "nvidia0"), ("1,2", ALL, "nvidia1"), ("0,2", ALL, "nvidia2")],
    "the same cards in two orders": [("0,1", ALL, "nvidia0"), ("1,0", ALL, "nvidia1")],
    "--ntasks-per-gpu=2": [(str(k // 2), ALL, ALL[k // 2]) for k in range(4)],
    "more ranks than cards": [(None, ALL[:2], ALL[k % 2]) for k in range(3)],
    "UUIDs": [(",".join(UUIDS), ALL, name) for name in UUIDS],
    "instances of MIG": [(f"MIG-{k}", ALL[:1], f"MIG-{k}") for k in range(3)],
    "no card granted": [(value, ALL, None) for value in ("", "-1", "NoDevFiles")],
    "a host without cards": [("0", [], None)],
}


def taken(environments, files, hosts):
    seen = [*map(cards.visible, environments, files)]
    shares = divide([Offer(host, [0], names, 90) for host, names in zip(hosts, seen, strict=True)])
    pairs = zip(seen, shares, strict=True)
    return [None if s.gpu is None else names[s.gpu] for names, s in pairs], shares


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("is_cyclic", [False, True])
def test_each_rank_takes_its_own_card_on_two_hosts(name, is_cyclic):
    ranks = [(host, *rank) for host in "ab" for rank in LAYOUTS[name]]
    if is_cyclic:
        ranks = [(host, *rank) for rank in LAYOUTS[name] for host in "ab"]
    hosts, variables, files, expected = zip(*ranks, strict=True)
    environments = [{} if value is None else {"CUDA_VISIBLE_DEVICES": value} for value in variables]
    found, shares = taken(environments, files, hosts)
    assert found == [*expected]
    assert [s.ranks_on_gpu for s in shares] == [expected.count(e) // 2 * bool(e) for e in expected]
    for environment, its_files, share, card in zip(environments, files, shares, found, strict=True):
        if card:
            assert cards.visible(cards.confined_to(share.gpu, environment), its_files) == [card]


def test_jaxs_own_variable_narrows_the_choice():
    shared = {"JAX_CUDA_VISIBLE_DEVICES": "1,3"}
    assert taken([shared] * 2, [ALL] * 2, "aa")[0] == ["nvidia1", "nvidia3"]
    assert cards.confined_to(3, shared) == {"CUDA_VISIBLE_DEVICES": "3"}


@given(st.lists(st.permutations(ALL), min_size=1, max_size=9))
def test_ranks_that_see_all_cards_spread_evenly_in_any_order(seen):
    found = [names[place] for names, place in zip(seen, cards.taken(seen), strict=True)]
    counts = [*map(found.count, ALL)]
    assert max(counts) - min(counts) <= 1


@pytest.mark.parametrize("launcher", ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"])
def test_a_child_is_no_rank_of_the_job(launcher):
    environment = {launcher: "4", "PMIX_RANK": "1", "OMPI_MCA_opal_cuda_support": "true"}
    assert detect_launch(environment)
    assert without_a_launch(environment) == {"OMPI_MCA_opal_cuda_support": "true"}


@pytest.mark.mpi
@pytest.mark.on_both
def test_device_buffers_are_taken_only_after_every_trial_and_a_crash_spoils_no_job(tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path)}
    text = succeed(PROGRAMS / "device_buffers.py", ranks=2, env=env).stdout
    for line in (
        "asked: this MPI is not CUDA-aware; False",
        "crashing: a trial of device buffers failed: its process died (Segmentation fault); False",
        "sound: None; True",
        "wrong: with device buffers, sum gave wrong numbers; False",
        "marked: a job ended while it tried device buffers",
    ):
        assert text.count(line) == 2, text
