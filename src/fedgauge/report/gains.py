"""Figures with gains along the bottom, and a line for each client or algorithm."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedgauge._words import shortened
from fedgauge.report.figures import CLIENTS_NAMED, COLOURS, GREY, WIDTH, round_ticks, tint

_OUTCOMES = {"helped": ("^", COLOURS[0]), "undetermined": ("o", GREY), "harmed": ("v", COLOURS[1])}


def gain_axes(label: str, height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(WIDTH, height))
    axes = figure.subplots()
    axes.axvline(0, color="black", linewidth=1)
    # Right-aligned, since long names can leave the axes narrower than this label.
    axes.set_xlabel(label, loc="right")
    axes.xaxis.set_major_locator(round_ticks("auto", min_n_ticks=3))
    axes.ticklabel_format(axis="x", scilimits=(-3, 4), useOffset=False)
    axes.grid(False, axis="y")
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    return figure, axes


def client_gains_figure(gains: pd.DataFrame, label: str, scale: float = 1) -> Figure | None:
    """`gains` has the columns of the table of that name, and is drawn from the top down."""
    if gains.empty or (scored := gains.dropna(subset="gain")).empty:
        return None
    count = len(scored)
    is_named = count <= CLIENTS_NAMED
    # As vectors, thousands of marks would make the page heavy and slow to print.
    is_crowd = count > 10 * CLIENTS_NAMED
    figure, axes = gain_axes(label, max(2.4, 1.2 + 0.18 * count) if is_named else 3.8)
    gain, low, high = scale * scored[["gain", "gain_low", "gain_high"]].to_numpy(float).T
    width, size = float(np.clip(150 / count, 0.4, 1.6)), 6 if is_named else 2.5
    for outcome, (marker, colour) in _OUTCOMES.items():
        at = np.flatnonzero(scored["outcome"] == outcome)
        ink, name = colour if is_named else tint(colour, 2 / 3), f"{len(at):,} {outcome}"
        axes.hlines(at + 1, low[at], high[at], ink, lw=width, rasterized=is_crowd, zorder=1.5)
        axes.plot(gain[at], at + 1, marker, color=colour, ms=size, label=name, rasterized=is_crowd)
    room = max(0.6, count / 80)
    axes.set_ylim(count + room, 1 - room)
    if is_named:
        axes.set_yticks(range(1, count + 1), [shortened(name) for name in scored["client"]])
    else:
        axes.set_ylabel(f"{count:,} clients, ranked by gain")
    figure.legend(
        loc="outside upper right", ncols=3, markerscale=6 / size, handletextpad=0, columnspacing=0.6
    )
    return figure
