"""The fuzzer's harness, on its seeds and a few mutants of them, without atheris."""

import pytest

from dicom_io.reading.scan import read_scan
from tests.fuzz.harness import Harness
from tests.fuzz.inputs import Target, split
from tests.fuzz.mutation import mutate
from tests.fuzz.seeds import seeds


@pytest.fixture
def harness(tmp_path):
    return Harness(tmp_path)


def test_the_seeds_reach_every_target_and_the_end_of_the_reader(harness, tmp_path):
    reached = set()
    for seed in seeds(tmp_path):
        harness.run(seed)
        reached.add(target := split(seed)[0])
        if target in (Target.CONNECTION, Target.HANDSHAKE):
            assert (len(harness.connections.kept), harness.connections.refusals) == (1, [])
    assert reached == set(Target)
    harness.run(seeds(tmp_path)[0])
    assert read_scan(tmp_path / "in").volume.bscans.shape == (3, 4, 8)


def test_mutants_of_the_seeds_are_read_or_refused(harness, tmp_path):
    for number, seed in enumerate(seeds(tmp_path) * 5):
        harness.run(mutate(seed, 8192, number, lambda data, _: data[: len(data) // 2]))
