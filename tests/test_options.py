"""The table of options. Run this file with Python to write the reference page's tables from it."""

import re
from pathlib import Path

from pytest_gpuperf import cli
from pytest_gpuperf.gate.fails import ALLOWANCES
from pytest_gpuperf.options import MODES, OPTIONS, OUTPUTS, SESSION, SETTINGS, Settings
from pytest_gpuperf.records.benchmark import Policy
from pytest_gpuperf.records.ranks import BUS_FACTORS

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "options.md"


def as_flag(option):
    if option.metavar is None:
        return f"`{option.flag}`"
    return f"`{option.flag}{'=' if option in OUTPUTS else ' '}{option.metavar}`"


def as_setting(option):
    return f"`{option.name}` *" if option.metavar else f"`{option.name}`"


def table(title, spell, options):
    rows = [[title, "Meaning", "Default"], ["---"] * 3]
    rows += [[spell(each), each.help, "" if each.default is None else f"`{each.default}`"] for each in options]
    columns = 3 if any(row[2] for row in rows[2:]) else 2
    return "".join(f"| {' | '.join(row[:columns])} |\n" for row in rows)


def current_page():
    tables = {
        "modes": table("Option", as_flag, MODES),
        "session": table("Option", as_flag, SESSION),
        "outputs": table("Option", as_flag, OUTPUTS),
        "settings": table("Setting", as_setting, SETTINGS.values()),
    }
    page = re.sub(r"(<!-- (\w+) -->\n)(\|.*\n)+", lambda found: found[1] + tables.pop(found[2]), PAGE.read_text())
    assert not tables
    return page


def test_the_reference_is_current():
    assert PAGE.read_text() == current_page(), f"run: python {__file__}"


def test_the_reference_lists_every_command():
    listed = re.findall(r"^\| `(\w+)", PAGE.read_text().partition("## The command")[2], re.MULTILINE)
    assert sorted(listed) == sorted(cli.COMMANDS)


def test_the_help_names_every_choice_that_is_kept_elsewhere():
    assert set(re.findall("`(.*?)`", OPTIONS["allow"].help)) == set(ALLOWANCES)
    assert set(re.findall("`(.*?)`", SETTINGS["collective"].help)) == set(BUS_FACTORS)


def test_the_default_settings_are_those_that_a_stored_policy_leaves_out():
    assert Settings().policy == Policy()


def test_help_on_the_command_line_has_no_markdown():
    assert OPTIONS["child_timeout"].argparse_help == "how long a child may spend in one test (default: 10min)"
    assert not [each.name for each in OPTIONS.values() if re.search(r"`|\]\(", each.argparse_help)]


if __name__ == "__main__":
    PAGE.write_text(current_page())
