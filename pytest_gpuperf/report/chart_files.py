"""The page's charts as SVG files, for a README. They show this run alone, on white, which reads under any theme."""

import re
from collections import Counter
from importlib.resources import files

from jinja2 import Environment, StrictUndefined, Template

from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.report.scaling import Chart, charts
from pytest_gpuperf.report.speedups import tables
from pytest_gpuperf.report.text import wrap_lines
from pytest_gpuperf.report.view import rows

_WIDTH, _PLOT_HEIGHT, _LINE_HEIGHT = 640, 240, 18
_TITLE_CHARACTERS = 70
_LONGEST_STEM = 180


def chart_files(report: Report) -> dict[str, str]:
    """By file name. A name depends on no verdict and no figure, so a README's links outlast the next run."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    template = environment.from_string((files(__package__) / "page" / "chart.svg").read_text(encoding="utf-8"))
    found, _ = charts(sorted(rows(report), key=lambda row: (row.result.target, row.result.id)), tables(report))
    several = len({chart.target for chart in found}) > 1
    uses: Counter[str] = Counter()
    written = {}
    for chart in found:
        words = re.sub("^[^:]*/", "", chart.subject).replace(".py::", " ")
        if several:
            words += f" {chart.target}"
        stem = f"{re.sub(r'[^a-z0-9_]+', '-', words.lower()).strip('-')[:_LONGEST_STEM]}-{chart.kind}"
        uses[stem] += 1
        written[f"{stem}.svg" if uses[stem] == 1 else f"{stem}-{uses[stem]}.svg"] = _drawn(template, chart)
    return written


def _drawn(template: Template, chart: Chart) -> str:
    title = wrap_lines(chart.title, _TITLE_CHARACTERS)
    top = 26 + _LINE_HEIGHT * (len(title) + len(chart.lines))
    floor = top + _PLOT_HEIGHT
    height = floor + 62 + round(4.4 * max(len(label) for _, label in chart.x_ticks))
    frame = {"left": 76, "right": _WIDTH - 24, "top": top, "floor": floor, "width": _WIDTH, "height": height}
    return template.render(chart=chart, title=title, line_height=_LINE_HEIGHT, **frame)
