"""Figures of how many rows and which labels each client holds."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fedgauge._words import shortened
from fedgauge.data.federation import Federation
from fedgauge.data.split import Array
from fedgauge.report.figures import CLIENTS_NAMED, COLOURS

_DRAWN = 200
_CLASSES_DRAWN = 100


def sizes_figure(federation: Federation) -> Figure:
    sizes = federation.train.sizes
    order = np.argsort(-sizes, kind="stable")
    figure, axes = _client_axes(federation, order, "Training rows", "largest first")
    if len(order) <= CLIENTS_NAMED:
        axes.barh(np.arange(len(order)), sizes[order], color=COLOURS[0])
    else:
        edges = np.arange(len(order) + 1) - 0.5
        axes.stairs(sizes[order], edges, orientation="horizontal", fill=True, color=COLOURS[0])
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


def labels_figure(federation: Federation) -> Figure:
    held = np.flatnonzero(federation.train.sizes)
    drawn = held[np.linspace(0, len(held) - 1, min(len(held), _DRAWN)).astype(int)]
    targets = [federation.train[federation.clients[one]][1].reshape(-1) for one in drawn]
    if federation.task == "regression":
        return _target_ranges(federation, drawn, targets)
    return _class_shares(federation, drawn, targets)


def _class_shares(federation: Federation, drawn: Array, targets: list[Array]) -> Figure:
    targets = [y[y >= 0] for y in targets]  # Without padding.
    classes, counts = np.unique(np.concatenate(targets), return_counts=True)
    classes = np.sort(classes[np.argsort(-counts, kind="stable")[:_CLASSES_DRAWN]])
    shares = np.array(
        [np.bincount(y, minlength=classes[-1] + 1)[classes] / max(len(y), 1) for y in targets]
    )
    order = np.lexsort((-shares.max(axis=1), shares.argmax(axis=1)))
    figure, axes = _client_axes(federation, drawn[order], "Label mix", "by commonest label")
    picture = axes.imshow(shares[order], cmap="Blues", vmin=0, aspect="auto", interpolation="none")
    ticks = np.arange(0, len(classes), -(-len(classes) // 12))
    names = [shortened(federation.class_names[label], 14) for label in classes[ticks]]
    axes.set_xticks(ticks, names, rotation=90 if sum(map(len, names)) > 24 else 0)
    axes.set_xlabel("label")
    axes.grid(False)
    figure.colorbar(picture, format=PercentFormatter(1, 0), label="share of the client's rows")
    return figure


def _target_ranges(federation: Federation, drawn: Array, targets: list[Array]) -> Figure:
    ranges = np.array(
        [np.quantile(federation.target_scale.restore(y), (0.1, 0.5, 0.9)) for y in targets]
    )
    order = np.argsort(ranges[:, 1], kind="stable")
    figure, axes = _client_axes(federation, drawn[order], "Targets", "by median")
    low, median, high = ranges[order].T
    rows = np.arange(len(order))
    axes.hlines(rows, low, high, color=COLOURS[5], linewidth=min(3, 150 / len(rows)))
    axes.plot(
        median, rows, "o", color=COLOURS[0], markersize=5 if len(rows) <= CLIENTS_NAMED else 2
    )
    axes.set_xlabel("median, and 10th to 90th percentile")
    return figure


def _client_axes(
    federation: Federation, order: Array, title: str, sorted_how: str
) -> tuple[Figure, Axes]:
    """One client a line, from the top; named while there is room."""
    figure = Figure(figsize=(4.8, max(2.8, 1.0 + 0.17 * min(len(order), CLIENTS_NAMED))))
    axes = figure.subplots()
    axes.set(title=title, ylim=(len(order) - 0.5, -0.5))
    if len(order) <= CLIENTS_NAMED:
        axes.set_yticks(range(len(order)), [shortened(federation.clients[one]) for one in order])
    else:
        total = len(federation.clients)
        shown = f"{total:,}" if len(order) == total else f"{len(order):,} of {total:,}"
        axes.set_ylabel(f"{shown} clients, {sorted_how}")
    axes.grid(False, axis="y")
    return figure, axes
