from pathlib import Path


def test_each_probe_both_ways(project):
    project.use_standin(devices=[{}, {"mig": "3g.40gb"}])
    project.check_inside(Path(__file__).parent / "inside" / "check_worker.py")
