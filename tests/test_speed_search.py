"""The search for NetKet's best chunk size, on made-up times."""

import math

import pytest

from benchmarks.speed.steps import best_chunk_size


@pytest.mark.parametrize("best", [16, 512, 1024, 16384])
def test_the_search_passes_a_slow_size_on_its_way_to_the_best(best):
    def seconds(size):
        is_unlucky = size == 2048
        return 1 + abs(math.log2(size / best)) + 5 * is_unlucky if size else 1.5

    assert best_chunk_size(seconds, 512) == best


def test_no_chunks_may_be_the_best():
    assert best_chunk_size(lambda size: 1 + 1 / min(size, 4096) if size else 1, 512) == 0
