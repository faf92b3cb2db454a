"""The explorer's reference page ends with the text of `help`. Run this file with Python to write that part again."""

from pathlib import Path

from pytest_gpuperf.profile import requirements
from pytest_gpuperf.profile.shell.commands import ARGUMENT_HELP, COMMANDS

PAGE = Path(__file__).parents[3] / "docs" / "reference" / "explorer.md"
MARK = "<!-- The rest is generated from the text of `help`, by: python tests/profile/shell/test_reference.py -->"


def current_page():
    layers = [f"| {each.layer} | {each.meaning} | `{each.collect[0]}` |" for each in requirements.ALL]
    parts = [
        PAGE.read_text().partition(MARK)[0] + MARK,
        "## Layers",
        "A layer is one kind of data in a profile. A command that needs an absent layer says how to collect it.",
        "\n".join(["| Layer | What it holds | One way to collect it |", "|---|---|---|", *layers]),
        "## Commands",
        *ARGUMENT_HELP,
    ]
    for command in COMMANDS:
        aliases = " or ".join(f"`{alias}`" for alias in command.aliases)
        parts += [
            f"### `{command.usage}`",
            " ".join(command.paragraphs) + f" You can also type {aliases}." * bool(aliases),
        ]
    return "\n\n".join(parts) + "\n"


def test_the_reference_is_current():
    assert PAGE.read_text() == current_page(), f"run: python {__file__}"


if __name__ == "__main__":
    PAGE.write_text(current_page())
