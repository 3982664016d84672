"""Line plots as SVG, for a page that loads nothing."""

import io
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure


def line_plot(lines: Mapping[str, Sequence[tuple[float, float]]], x_name: str, y_name: str) -> str:
    """One named line for each list of (x, y) points. The y axis starts at zero."""
    figure = Figure((6.5, 3.2), layout="constrained")
    axes = figure.subplots()
    drawn = [axes.plot(*zip(*sorted(line), strict=True))[0] for line in lines.values()]
    for label in axes.legend(drawn, list(lines)).get_texts():
        label.set_parse_math(False)  # a name is a file's, and stays text
    axes.set(xlabel=x_name, ylabel=y_name, ylim=(0, None))
    axes.grid(axis="y")
    figure.savefig(
        file := io.StringIO(),
        format="svg",
        metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")),
    )
    return file.getvalue()[file.getvalue().index("<svg") :]
