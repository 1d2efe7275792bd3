"""Figures and tables of the gain by size, of new clients and of calibration.

Older results lack these keys and tables, and then nothing is drawn.
"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from fedgauge._words import counted
from fedgauge.report.comparison.gains import client_gains_figure, gain_curve
from fedgauge.report.comparison.wording import (
    Tables,
    gain_label,
    gain_meaning,
    gain_scale,
    score_name,
)
from fedgauge.report.figures import CLIENTS_NAMED, COLOURS, GREY, WIDTH, Figures, tint
from fedgauge.report.text_table import Row, TextTable
from fedgauge.verdict.sentences import Summary, format_gain, format_interval, format_score

_LISTED = 12


def figures(summary: Summary, tables: Tables) -> Figures:
    label = gain_label(summary, "than taking part")
    newcomers = _newcomers(tables)[::-1]
    return {
        "gain-by-size": _sizes_figure(summary),
        "new-clients": client_gains_figure(newcomers, label, gain_scale(summary)),
        "calibration": _calibration_figure(_calibrated(tables)),
    }


def _sizes(summary: Summary) -> list[Summary]:
    return list((summary.get("outlook") or {}).get("by_size", []))


def _newcomers(tables: Tables) -> pd.DataFrame:
    """The scored ones, worst first."""
    if "new_clients" not in tables:
        return pd.DataFrame()
    return tables["new_clients"].dropna(subset="gain").sort_values("gain", kind="stable")


def _calibrated(tables: Tables) -> pd.DataFrame:
    """The miscalibrated first, and then those with most rows, whose figures say most."""
    if "calibration" not in tables:
        return pd.DataFrame()
    scored = tables["calibration"].dropna(subset="predicted")
    return scored.sort_values(["miscalibrated", "test_rows"], ascending=False, kind="stable")


def _sizes_figure(summary: Summary) -> Figure | None:
    if figure := gain_curve(summary, sizes := _sizes(summary), "rows_per_client"):
        most = max(each["rows_per_client"] for each in sizes)
        figure.axes[0].set(xlabel="training rows of the mean client", xlim=(0, 1.1 * most))
    return figure


def sizes_table(summary: Summary) -> TextTable:
    metric = summary["metric"]
    rows = [
        Row(
            {0.25: "A quarter", 0.5: "Half", 1: "All"}[each["share"]],
            [
                f"{each['rows_per_client']:,.0f}",
                *map(format_score, (each["alone"], each["score"])),
                format_gain(each["gain"], metric),
                format_interval(each["interval"], metric),
            ],
        )
        for each in _sizes(summary)
    ]
    headings = ("Share", "Rows, per client", "Alone", "Federated", "Gain", "95% interval")
    return TextTable(headings, rows, gain_meaning(summary))


def new_clients_table(summary: Summary, tables: Tables) -> TextTable:
    metric, clients = summary["metric"], _newcomers(tables)
    rows = [
        Row(
            each.client,
            [
                format_gain(each.gain, metric),
                format_interval((each.gain_low, each.gain_high), metric),
                *(_or_missing(one) for one in (each.score, each.taking_part, each.alone)),
            ],
        )
        for each in clients.head(_LISTED).itertuples()
    ]
    caption = (
        f"Each client's {score_name(summary)}, worst first. Gains are those of being new over "
        "taking part, and are shrunk toward the common one."
    )
    headings = ("Client", "Gain", "95% interval", "New", "Taking part", "Alone")
    return TextTable(headings, rows + _more(clients), caption)


def _calibration_figure(clients: pd.DataFrame) -> Figure | None:
    if clients.empty:
        return None
    figure, is_few = Figure(figsize=(WIDTH, 4.2)), len(clients) <= CLIENTS_NAMED
    axes, is_crowd = figure.subplots(), len(clients) > 10 * CLIENTS_NAMED
    axes.axline((0, 0), slope=1, color="black", linewidth=1)
    looks = ((False, "not shown to be off", "o", GREY), (True, "clearly off", "D", COLOURS[1]))
    for is_off, name, marker, colour in looks:
        own = clients[clients["miscalibrated"] == is_off]
        ends, ink = (
            (own["observed_low"], own["observed_high"]),
            tint(colour, 0.3 if is_off else 0.6),
        )
        axes.vlines(
            own["predicted"], *ends, ink, lw=1.4 if is_few else 0.6, rasterized=is_crowd, zorder=1.5
        )
        look: dict[str, Any] = {
            "color": colour,
            "ms": 6 if is_few else 3,
            "label": f"{len(own):,} {name}",
        }
        axes.plot(own["predicted"], own["observed"], marker, rasterized=is_crowd, **look)
    shown = clients[["predicted", "observed_low", "observed_high"]].to_numpy()
    limits = shown.min() - 0.02, shown.max() + 0.02
    axes.set(xlim=limits, ylim=limits, xlabel="mean predicted", ylabel="observed")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper right", ncols=2, handletextpad=0, columnspacing=0.6)
    return figure


def calibration_table(tables: Tables) -> TextTable:
    clients = _calibrated(tables)
    rows = [
        Row(
            each.client,
            [
                f"{each.test_rows:,}",
                f"{each.predicted:.1%}",
                f"{each.observed:.1%}",
                f"{each.observed_low:.0%} to {each.observed_high:.0%}",
                *(
                    ("n/a", "n/a")
                    if np.isnan(each.slope)
                    else (f"{each.slope:.2f}", f"{each.slope_low:.1f} to {each.slope_high:.1f}")
                ),
            ],
            is_chosen=each.miscalibrated,
        )
        for each in clients.head(_LISTED).itertuples()
    ]
    caption = (
        "The slope is that of the outcome on the predicted probability: 1 is right, and less is "
        "overconfident. Clients that are clearly off come first, in bold, and then the largest."
    )
    headings = (
        "Client",
        "Rows",
        "Predicted",
        "Observed",
        "Observed, 95% interval",
        "Slope",
        "Slope, 95% interval",
    )
    return TextTable(headings, rows + _more(clients), caption)


def _or_missing(score: float) -> str:
    return format_score(None if np.isnan(score) else score)


def _more(clients: pd.DataFrame) -> list[Row]:
    more = len(clients) - _LISTED
    return [Row("…", remark=counted(more, "more client"))] if more > 0 else []
