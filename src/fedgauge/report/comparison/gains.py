"""Figures of gains, with their intervals: by algorithm and by client."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedgauge._words import shortened
from fedgauge.report.comparison.wording import Entry, challengers, gain_label, gain_scale
from fedgauge.report.figures import CLIENTS_NAMED, COLOURS, GREY, WIDTH, Figures, round_ticks, tint
from fedgauge.verdict.sentences import Summary, budget_points, format_gain

_NAME_WIDTH = 22
_REACH = 2.0
_KINDS = {"choice": ("D", "black"), "algorithm": ("o", COLOURS[0]), "reference": ("s", GREY)}
_OUTCOMES = {"helped": ("^", COLOURS[0]), "undetermined": ("o", GREY), "harmed": ("v", COLOURS[1])}


def verdict_figures(summary: Summary, gains: pd.DataFrame) -> Figures:
    return {
        "gains": gains_figure(summary),
        "client-gains": client_gains_figure(gains, gain_label(summary), gain_scale(summary)),
        "gain-by-epsilon": _budgets_figure(summary),
    }


def gains_figure(summary: Summary) -> Figure | None:
    rows, scale = challengers(summary), gain_scale(summary)
    spans = {
        at: scale * np.array([gain, *(entry.figures["interval"] or (gain, gain))])
        for at, entry in enumerate(rows)
        if (gain := entry.figures["gain"]) is not None
    }
    if not spans:
        return None
    names = [_fitted(entry) for entry in rows]
    line = 0.37 if any("\n" in name for name in names) else 0.28
    figure, axes = _gain_axes(gain_label(summary), 1.0 + line * max(len(rows), 3))
    axes.set_yticks(range(len(rows)), names)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    least = scale * summary["min_gain"]
    left, right = _limits(np.array(list(spans.values())), least)
    axes.set_xlim(left, right)
    if least:
        label = f"gain asked for: {format_gain(summary['min_gain'], summary['metric'])}"
        axes.axvline(least, color=COLOURS[1], linestyle="--", linewidth=1.2, label=label)
        figure.legend(loc="outside upper right")
    for at, entry in enumerate(rows):
        if at and entry.kind != rows[at - 1].kind:
            axes.axhline(at - 0.5, color="#BBBBBB", linewidth=0.6)
        if at not in spans:
            _remark(axes, at, "n/a" if entry.status == "ok" else entry.status, "left")
            continue
        (gain, low, high), (marker, colour) = spans[at], _KINDS[entry.kind]
        axes.plot([low, high], [at, at], color=colour, linewidth=2)
        axes.plot(gain, at, marker, color=colour, markersize=7, markeredgecolor="white")
        if not left <= gain <= right:
            size = format_gain(entry.figures["gain"], summary["metric"])
            _remark(axes, at, *((f"← {size}", "left") if gain < left else (f"{size} →", "right")))
    if rows[0].kind == "choice":
        axes.get_yticklabels()[0].set_fontweight("bold")
    return figure


def client_gains_figure(gains: pd.DataFrame, label: str, scale: float = 1) -> Figure | None:
    """`gains` has the columns of the table of that name, and is drawn from the top down."""
    if gains.empty or (scored := gains.dropna(subset="gain")).empty:
        return None
    count = len(scored)
    is_named = count <= CLIENTS_NAMED
    # As vectors, thousands of marks would make the page heavy and slow to print.
    is_crowd = count > 10 * CLIENTS_NAMED
    figure, axes = _gain_axes(label, max(2.4, 1.2 + 0.18 * count) if is_named else 3.8)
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


def _gain_axes(label: str, height: float) -> tuple[Figure, Axes]:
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


def _limits(spans: np.ndarray, least: float) -> tuple[float, float]:
    """Leaves out far outliers, such as a guess, which would squeeze the other intervals to dots."""
    core = np.array([0, least, *spans[0], *np.median(spans, axis=0)])
    reach = _REACH * np.ptp(core)
    is_near = (spans[:, 0] >= core.min() - reach) & (spans[:, 0] <= core.max() + reach)
    shown = np.array([0, least, *spans[is_near].ravel()])
    margin = np.ptp(shown) * (0.06 if is_near.all() else 0.15) or 1.0
    return shown.min() - margin, shown.max() + margin


def _fitted(entry: Entry) -> str:
    if entry.kind == "reference":
        return textwrap.fill(entry.name, _NAME_WIDTH, max_lines=2, placeholder="…")
    return shortened(entry.name, _NAME_WIDTH)


def _remark(axes: Axes, row: int, text: str, side: str) -> None:
    x, backing = 0.01 if side == "left" else 0.99, {"fc": "white", "ec": "none", "pad": 1}
    at_edge = axes.get_yaxis_transform()
    axes.text(x, row, text, transform=at_edge, ha=side, va="center", color=GREY, bbox=backing)


def gain_curve(summary: Summary, points: list[Summary], along: str) -> Figure | None:
    """Each point's gain with its interval, against its value of `along`."""
    if len(points := [each for each in points if each["gain"] is not None]) < 2:
        return None
    figure, scale = Figure(figsize=(WIDTH, 2.8)), gain_scale(summary)
    axes, places = figure.subplots(), [each[along] for each in points]
    axes.axhline(0, color="black", linewidth=1)
    if least := summary["min_gain"]:
        axes.axhline(scale * least, color=COLOURS[1], linestyle="--", linewidth=1.2)
    for at, each in zip(places, points, strict=True):
        if each["interval"]:
            axes.plot([at, at], scale * np.array(each["interval"]), color=COLOURS[0], linewidth=2)
    axes.plot(places, [scale * each["gain"] for each in points], "o:", color=COLOURS[0])
    axes.set_ylabel(gain_label(summary).partition("\n")[0].replace(" in ", " in\n", 1))
    return figure


def _budgets_figure(summary: Summary) -> Figure | None:
    if figure := gain_curve(summary, points := budget_points(summary), "epsilon"):
        budgets = [each["epsilon"] for each in points]
        (axes,) = figure.axes
        axes.set(xscale="log", xlabel="privacy budget ε; smaller is stricter")
        axes.set_xticks(budgets, [f"{each:g}" for each in budgets])
        axes.minorticks_off()
    return figure
