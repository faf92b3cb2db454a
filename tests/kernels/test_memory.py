from pathlib import Path


def test_whose_memory_is_counted(project):
    project.use_standin()
    project.check_inside(Path(__file__).parent / "inside" / "check_memory.py")
