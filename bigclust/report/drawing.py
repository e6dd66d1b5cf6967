"""What all the report's pictures share: their colours, their Matplotlib axes and their encoding as SVG."""

import base64
import colorsys
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib import style
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

SMALL = 3.4, 2.3
"""The size in inches of a chart that stands beside others."""
INK, ACCENT, NOISE = "#33415c", "#c2410c", "#b8bcc4"
_PALETTE = (
    *("#3b6fb6", "#e8863a", "#3f9e5a", "#cf4446", "#8c66c4", "#8f6048", "#d873b8", "#23a9b8", "#a8a823", "#23345e"),
    *("#8fb8ea", "#f2c14e", "#94d18a", "#f09a94", "#c3a9e6", "#7a1f3d", "#14654f", "#6b6b1e", "#5b2a86", "#66727f"),
)
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # The browser has glyphs for every script.
    "svg.hashsalt": "bigclust",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa1ad",
    "axes.formatter.limits": (-4, 6),
    "xtick.color": "#5b6472",
    "ytick.color": "#5b6472",
}


class Picture(NamedTuple):
    title: str
    caption: str
    source: str
    """The picture as a data URL."""
    is_wide: bool = False


def colour(cluster: int) -> str:
    if cluster < len(_PALETTE):
        return NOISE if cluster < 0 else _PALETTE[cluster]
    # Steps of the golden ratio keep nearby numbers far apart in hue.
    return to_hex(colorsys.hls_to_rgb(cluster * 0.618034 % 1, 0.38 + 0.11 * (cluster % 3), 0.62))


def shades(count: int) -> list[str]:
    """Return the heat map's colours, from far below the other rows, through white, to far above."""
    return [to_hex(shade) for shade in mpl.colormaps["RdBu_r"](np.linspace(0.1, 0.9, count))]


@contextmanager
def new_axes(size: tuple[float, float], bottom: float = 0.45, *, is_bare: bool = False) -> Iterator[Any]:
    """Yield the axes of a new figure, with sizes in inches. Margins are fixed, as fitting them would draw twice."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        (width, height), left = size, 0.65 if size == SMALL else 0.85
        box = left / width, bottom / height, 1 - (left + 0.1) / width, 1 - (bottom + 0.2) / height
        axes = Figure(size, dpi=150).add_axes((0, 0, 1, 1) if is_bare else box)
        if is_bare:
            axes.set_axis_off()
            axes.margins(0.06)
        yield axes


def data_url(axes: Any) -> str:
    svg = io.BytesIO()
    FigureCanvasSVG(axes.figure).print_svg(svg, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
