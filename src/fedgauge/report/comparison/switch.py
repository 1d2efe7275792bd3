"""Figures of a switch curve. Call these inside `figure_style()`; `switch.html` lays them out."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from fedgauge.report.comparison.gains import client_gains_figure
from fedgauge.report.figures import COLOURS, Figures, round_ticks
from fedgauge.verdict.sentences import Summary

_RULES = {
    "auto": ("Auto", "o", COLOURS[6]),
    "plateau": ("Plateau", "s", COLOURS[2]),
    "threshold": ("Threshold", "^", COLOURS[3]),
    "at_round": ("AtRound", "D", COLOURS[4]),
}


def switch_figures(curve: Summary | None) -> Figures:
    return {
        "switch-curve": _curve_figure(curve) if curve else None,
        "switch-gains": _gains_figure(curve) if curve and curve["gains"] else None,
    }


def _curve_figure(curve: Summary) -> Figure | None:
    for part in ("test", "validation"):
        if any(score is not None for score in curve["scores"][f"personal_{part}"]):
            break
    else:
        return None
    figure = Figure(figsize=(5.2, 4.4))
    axes, rounds = figure.subplots(), curve["rounds"]
    personal = np.array(curve["scores"][f"personal_{part}"], dtype=float)
    shared = np.array(curve["scores"][f"global_{part}"], dtype=float)
    dots = "." if len(rounds) <= 12 else ""
    axes.plot(rounds, personal, marker=dots, color=COLOURS[0], label="personalized")
    axes.plot(rounds, shared, linestyle="--", marker=dots, color=COLOURS[1], label="global model")
    for place, mark in enumerate(curve["marks"]):
        name, marker, colour = _RULES[mark["rule"]]
        axes.axvline(mark["round"], color=colour, linewidth=0.8, linestyle=":")
        # Hollow and ever larger, so that rules which agree do not hide each other.
        axes.plot(
            mark["round"],
            personal[rounds.index(mark["round"])],
            marker,
            color=colour,
            markersize=6 + 2.5 * place,
            fillstyle="none",
            markeredgewidth=1.5,
            clip_on=False,
            label=f"{name}: round {mark['round']:,}",
        )
    axes.set(xlabel="round of the switch", ylabel=f"{part} {_metric(curve)}, mean over clients")
    axes.set_xlim(left=0)
    axes.margins(y=0.08)
    axes.xaxis.set_major_locator(round_ticks(6, integer=True))
    _add_bytes_axis(axes, curve)
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def _add_bytes_axis(axes: Axes, curve: Summary) -> None:
    """Rounds need not all send as much, so the ticks are placed by interpolation."""
    if not (total := curve["bytes_sent"][-1]):
        return
    ticks = [tick for tick in round_ticks(4).tick_values(0, total) if tick <= total]
    places = np.interp(ticks, [0, *curve["bytes_sent"]], [0, *curve["rounds"]])
    top = axes.secondary_xaxis("top")
    top.set_xticks(places, [EngFormatter("B").format_data(tick) for tick in ticks])
    top.set_xlabel("sent by then, both ways")


def _gains_figure(curve: Summary) -> Figure | None:
    clients = pd.DataFrame(curve["gains"][::-1]).rename(columns={"status": "outcome"})
    gain, margin = clients["gain"], clients["margin"].astype(float)
    verb = "gain" if curve["higher_is_better"] else "fall"
    return client_gains_figure(
        clients.assign(gain_low=gain - margin, gain_high=gain + margin),
        f"{verb} in test {_metric(curve)} from personalizing",
    )


def _metric(curve: Summary) -> str:
    return str(curve["metric"]).replace("_", " ")
