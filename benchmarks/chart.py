"""Draws each policy's bill against its misses, as an SVG that the docs can show."""

from collections.abc import Mapping
from io import StringIO

from matplotlib import rc_context
from matplotlib.figure import Figure

OURS = "#000000"


def bill_against_misses(points: Mapping[str, tuple[float, float]], model: str) -> str:
    """`points` are (misses, bill) by label. Those of the planner are joined by a line."""
    axes = Figure((8, 5.5), layout="constrained").subplots()
    ours = {label.rpartition(" ")[2]: point for label, point in points.items() if label.startswith("planner")}
    theirs = {label: point for label, point in points.items() if not label.startswith("planner")}
    axes.plot(*zip(*sorted(ours.values()), strict=True), "o-", color=OURS, label="cacheplan, by miss_price")
    for label, point in ours.items():
        axes.annotate(label, point, (-4, -12), textcoords="offset points", color=OURS)
    for (label, point), marker in zip(theirs.items(), "s^vDP*X<>phd12", strict=False):
        axes.plot(*point, marker, label=label, markersize=7)
    axes.set(xlabel="Misses", ylabel="Simulated bill / five-minute caching", title=f"{model}: lower left is better")
    axes.grid(alpha=0.25)
    axes.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "cacheplan"}):
        axes.figure.savefig(svg := StringIO(), format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()
