"""The gain against the privacy budget, as a figure and a table."""

from fedgauge.report.comparison.gains import gain_curve
from fedgauge.report.comparison.wording import gain_meaning
from fedgauge.report.figures import Figures
from fedgauge.report.text_table import Row, TextTable
from fedgauge.verdict.sentences import (
    HEADLINES,
    Summary,
    format_gain,
    format_interval,
    format_score,
)


def _points(summary: Summary) -> list[Summary]:
    return list((summary.get("privacy") or {}).get("by_epsilon", []))


def budget_figures(summary: Summary) -> Figures:
    if figure := gain_curve(summary, points := _points(summary), "epsilon"):
        budgets = [each["epsilon"] for each in points]
        (axes,) = figure.axes
        axes.set(xscale="log", xlabel="privacy budget ε; smaller is stricter")
        axes.set_xticks(budgets, [f"{each:g}" for each in budgets])
        axes.minorticks_off()
    return {"gain-by-epsilon": figure}


def budgets_table(summary: Summary) -> TextTable:
    metric = summary["metric"]
    rows = [
        Row(
            f"{each['epsilon']:g}",
            [
                HEADLINES[each["verdict"]].rstrip("."),
                each["algorithm"] or "n/a",
                *map(format_score, (each["score"], each["global_score"])),
                format_gain(each["gain"], metric),
                format_interval(each["interval"], metric),
            ],
            is_chosen=each["epsilon"] == summary["privacy"]["epsilon"],
        )
        for each in _points(summary)
    ]
    headings = ("ε", "Verdict", "Algorithm", "Federated", "Global", "Gain", "95% interval")
    caption = f"{gain_meaning(summary)} All other figures are for the budget in bold."
    return TextTable(headings, rows, caption, text_columns=headings[1:3])
