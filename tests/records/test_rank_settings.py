from factories import benchmark, environment, write
from pytest_gpuperf.records.ranks import Ranks
from pytest_gpuperf.store import format


def test_only_nccl_settings_that_name_no_place_are_kept(tmp_path):
    kept = {"NCCL_ALGO": "Ring,Tree", "NCCL_P2P_LEVEL": "NVL", "TORCH_NCCL_HIGH_PRIORITY": "1"}
    others = {"NCCL_TOPO_FILE": "/home/a/t.xml", "NCCL_RAS_ADDR": "gpu17:28028", "NCCL_HOSTID": "7", "UID": "1"}
    ranks = Ranks(world_size=2, nodes=1, settings=kept | others)
    assert ranks.settings == kept
    ranks.settings.update(others)
    [old] = format.read(write(tmp_path / "old.json", benchmark(environment=environment(ranks=ranks)))).benchmarks
    assert old.environment.ranks.settings == kept
