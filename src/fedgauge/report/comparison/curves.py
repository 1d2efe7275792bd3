"""Figures of what each round of training gave: scores, model norms and distances."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from fedgauge._words import counted, shortened
from fedgauge.report.comparison.wording import MODELS, entries
from fedgauge.report.figures import COLOURS, DASHES, MARKERS, WIDTH, Figures, round_ticks
from fedgauge.verdict.sentences import Summary, metric_name

_FAINT = "#C4C4C4"
_WIDE_RANGE = 30
_MUCH_LONGER = 3
_FEW_ROUNDS = 10

_Look = dict[str, Any]
"""Properties of a line."""


@dataclass(frozen=True)
class Curves:
    summary: Summary
    rounds: pd.DataFrame

    @property
    def part(self) -> str:
        has_test = "personal_test" in self.rounds and self.rounds["personal_test"].notna().any()
        return "test" if has_test else "validation"

    @property
    def seeds(self) -> int:
        return int(self.rounds.groupby("algorithm")["seed"].nunique().max())

    @property
    def seeds_stop_apart(self) -> bool:
        last = self.rounds.groupby(["algorithm", "seed"])["round"].max()
        return bool((last.groupby("algorithm").nunique() > 1).any())

    @property
    def marks_table_scores(self) -> bool:
        return self.part == "test" and not self.summary["method"].get("refit")

    @property
    def levels(self) -> dict[str, float]:
        """The personal scores of those sides of the verdict that have no curve."""
        key, trained = (
            "score" if self.part == "test" else "validation",
            set(self.rounds["algorithm"]),
        )
        sides = ("separate", (self.summary["federation"] or {}).get("algorithm"))
        scores = {k: v[key] for k, v in self.summary["algorithms"].items() if k in sides}
        return {k: v for k, v in scores.items() if k not in trained and v is not None}

    def figures(self) -> Figures:
        score = f"{self.part} {metric_name(self.summary['metric'])}"
        learning = {
            f"learning-{model}": self._figure(f"{model}_{self.part}", name.capitalize(), score)
            for model, name in MODELS.items()
        }
        pair = [figure.axes[0] for figure in learning.values() if figure]
        if len(pair) == 2 and pair[0].get_yscale() == pair[1].get_yscale():
            ends = [end for axes in pair for end in axes.get_ylim()]
            for axes in pair:
                axes.set_ylim(min(ends), max(ends))
        return learning | {
            "norms": self._figure("personal_norm", "Norm of personal models", "Euclidean norm"),
            "distances": self._figure("distance", "Personal to global", "Euclidean distance"),
        }

    def _figure(self, column: str, title: str, label: str) -> Figure | None:
        if self.rounds.empty:
            return None
        measured = self.rounds[np.isfinite(self.rounds[column])]
        runs = dict(tuple(measured.groupby("algorithm", sort=False)))
        drawn = [entry for entry in entries(self.summary) if entry.label in runs]
        if not drawn:
            return None
        figure = Figure(figsize=(WIDTH, WIDTH))
        axes, looks, handles = figure.subplots(), self._looks(), []
        for entry in drawn:
            scores = _by_seed(runs[entry.label], column)
            if look := looks.get(entry.label):
                handles.append((_draw(axes, scores, look), shortened(entry.name, 21)))
                if self.marks_table_scores and column == "personal_test":
                    _mark_table_score(axes, entry.figures, look)
            else:
                axes.plot(scores.dropna().mean(axis=1), color=_FAINT, linewidth=0.8, zorder=1)
        others, levels = len(drawn) - len(handles), self.levels
        for entry in entries(self.summary) if column == f"personal_{self.part}" else ():
            if entry.label in levels:
                look = looks[entry.label] | {"marker": "", "linewidth": 1.6}
                handles.append(
                    (axes.axhline(levels[entry.label], **look), shortened(entry.name, 21))
                )
        if others:
            handles.append((Line2D([], [], color=_FAINT), counted(others, "other")))
        axes.set(xlabel="round", ylabel=label)
        # A fixed height spares matplotlib a slow search for one at every save.
        axes.set_title(f"{title}, client mean", y=1.0)
        _scale_rounds(axes, measured)
        axes.locator_params(axis="y", nbins=5)
        is_bounded = column.endswith(self.part) and self.summary["higher_is_better"]
        if not is_bounded and 0 < _WIDE_RANGE * measured[column].min() < measured[column].max():
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
        figure.set_figheight(2.9 + 0.22 * math.ceil(len(handles) / 2))
        lines, names = zip(*handles, strict=True)
        figure.legend(lines, names, loc="outside lower center", ncols=2, columnspacing=1)
        return figure

    def _looks(self) -> dict[str, _Look]:
        """The same in every figure. Only the leaders get one, as more cannot be told apart."""
        trained = {*self.rounds["algorithm"], *self.levels}
        chosen = (self.summary["federation"] or {}).get("algorithm")
        labels = [each.label for each in entries(self.summary) if each.label != "separate"]
        ranked = sorted((one for one in labels if one in trained), key=lambda one: one != chosen)
        styles = [
            ("separate", "black", ":", "X"),
            *zip(ranked, COLOURS, DASHES, MARKERS, strict=False),
        ]
        return {label: {"color": c, "linestyle": d, "marker": m} for label, c, d, m in styles}


def _by_seed(runs: pd.DataFrame, column: str) -> pd.DataFrame:
    """Rounds by seeds. A seed is interpolated between its evaluations, and never beyond them."""
    scores = runs.groupby(["round", "seed"])[column].first().unstack()
    return scores.interpolate("index", limit_area="inside")


def _draw(axes: Axes, scores: pd.DataFrame, look: _Look) -> Line2D:
    """The mean stops with the shortest run, since a change of seeds would pass for learning."""
    complete = scores.dropna()
    if scores.shape[1] > 1:
        low, high = complete.min(axis=1), complete.max(axis=1)
        axes.fill_between(complete.index, low, high, color=look["color"], alpha=0.12, linewidth=0)
    if len(complete) < len(scores):
        rest = scores.loc[complete.index.max() :] if len(complete) else scores
        axes.plot(rest, color=look["color"], ls=look["linestyle"], lw=0.6, marker=".", ms=1.5)
    every = max(1, len(complete) // 6)
    (line,) = axes.plot(complete.mean(axis=1), **look, linewidth=1.6, markersize=4, markevery=every)
    return line


def _scale_rounds(axes: Axes, measured: pd.DataFrame) -> None:
    """Training alone may run far longer than the rest, which a linear axis would then squeeze."""
    last = measured.groupby("algorithm")["round"].max()
    if last.max() > _MUCH_LONGER * max(last.min(), _FEW_ROUNDS):
        axes.set(xscale="log", xlabel="round (log scale)")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.minorticks_off()
    else:
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(round_ticks(6, integer=True))


def _mark_table_score(axes: Axes, entry: Summary, look: _Look) -> None:
    if entry["score"] is not None:
        at = entry["rounds"], entry["score"]
        axes.plot(*at, **look, markersize=10, fillstyle="none", mew=1.4, zorder=3, clip_on=False)
