import re


def test_help_lists_every_command_once_with_the_everyday_ones_first(gpuperf):
    accepted = re.findall(r"\w+", gpuperf("nothing").text.partition("choose from")[2])
    listed = re.findall(r"^  (\w+)  ", gpuperf("--help").output.partition("everyday commands:")[2], re.MULTILINE)
    assert sorted(listed) == sorted(accepted)
    assert listed[:2] == ["show", "compare"]
