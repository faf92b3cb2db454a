from pathlib import Path


def test_the_order_of_a_launch_and_what_could_disturb_it(project):
    project.use_standin(cupti=True)
    checks = Path(__file__).parent / "inside" / "check_method.py"
    result = project.check_inside(checks, "--gpuperf-json=results.json", "--gpuperf-max-time=30ms")
    assert "more launches than a stream can queue" in result.text
    [idle] = [entry for name, entry in project.stored("results.json").items() if "was_idle" in name]
    assert idle["runs"][0]["clock_mhz"] == 1980


def test_the_controls(project):
    project.use_standin(cupti=True)
    project.check_inside(Path(__file__).parent / "inside" / "check_controls.py")


def test_a_coarse_timer_with_jitter(project):
    project.use_standin()
    project.check_inside(Path(__file__).parent / "inside" / "check_coarse_timer.py")
