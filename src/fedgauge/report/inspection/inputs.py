"""Figures of the clients' own training rows (after Behrens, Figures 1 to 3 and 10)."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fedgauge import _random
from fedgauge._words import shortened
from fedgauge.data.federation import Federation
from fedgauge.data.heterogeneity.sample import leading_axes, standardize
from fedgauge.data.split import Array, Indices, starts_of
from fedgauge.report.figures import COLOURS, GREY

_CLIENTS = 8
_POINTS = 200
_IMAGES = 8
# Seven colours and five shapes share no factor, so every class drawn gets its own combination.
_MARKERS = "os^Dv"
_CLASSES = 12


def scatter_figure(federation: Federation) -> Figure:
    """One panel for each client and one for them together, on shared axes."""
    names, rows = _examples(federation, _POINTS)
    together = np.concatenate(rows)
    y = federation.train.y.reshape(len(federation.train.y), -1)[together, -1]
    points, (across, up) = _plane(federation, together, y)
    ends = starts_of(np.array([len(own) for own in rows]))[1:]
    panels = [np.arange(len(y)), *np.split(np.arange(len(y)), ends)]
    lines, columns = -(-len(panels) // 3), min(3, len(panels))
    figure = Figure(figsize=(6.0, 1.2 + 1.8 * lines))
    grid = figure.subplots(lines, columns, sharex=True, sharey=True, squeeze=False).ravel()
    for spare in range(len(panels), len(grid)):
        grid[spare].remove()
        grid[spare - columns].tick_params(labelbottom=True)
    used = list(grid[: len(panels)])
    for axes, title in zip(used, ["(together)", *names], strict=True):
        axes.set_title(title, fontsize=10)
        axes.grid(False)
    for axes in used[1:]:
        axes.scatter(
            points[:, 0], points[:, 1], s=4, color="#E6E6E6", linewidths=0, rasterized=True
        )
    paint = _by_class if federation.task == "classification" else _by_value
    colours, markers = paint(federation, figure, y)
    for axes, own in zip(used, panels, strict=True):
        look: dict[str, Any] = {"s": 7 if len(own) > _POINTS else 14, "alpha": 0.8, "lw": 0}
        for marker in np.unique(markers[own]):
            at = own[markers[own] == marker]
            axes.scatter(*points[at].T, c=colours[at], marker=str(marker), rasterized=True, **look)
    figure.supxlabel(across, fontsize=10)
    figure.supylabel(up, fontsize=10)
    return figure


def images_figure(federation: Federation) -> Figure | None:
    """A line of images for each client, each under the label that this client gives it."""
    shape = federation.input_shape
    if len(shape) != 3 or shape[0] not in (1, 3) or min(shape[1:]) < 2:
        return None
    names, rows = _examples(federation, _IMAGES)
    x, y = federation.train.x, federation.train.y.reshape(len(federation.train.y), -1)[:, -1]
    shown = x[np.concatenate(rows)].astype(np.float64)
    low, span = shown.min(), np.ptp(shown) or 1.0
    figure = Figure(figsize=(6.6, 0.2 + 0.85 * len(names)))
    axes = figure.subplots()
    # One axes for all images: a grid of 64 takes seconds to lay out.
    for line, own in enumerate(rows):
        for column, row in enumerate(own[np.argsort(y[own], kind="stable")]):
            pixels = (np.moveaxis(x[row], 0, -1) - low) / span
            box = (column - 0.45, column + 0.45, 1.25 * line + 0.45, 1.25 * line - 0.45)
            axes.imshow(pixels, cmap="gray", vmin=0, vmax=1, extent=box, interpolation="nearest")
            axes.text(column, box[3] - 0.04, _label(federation, y[row]), ha="center", fontsize=9)
    axes.set(xlim=(-0.5, _IMAGES - 0.5), ylim=(1.25 * len(rows) - 0.75, -0.75), xticks=[])
    axes.set_yticks(1.25 * np.arange(len(rows)), names)
    axes.tick_params(length=0)
    axes.grid(False)
    axes.set_frame_on(False)
    return figure


def _examples(federation: Federation, count: int) -> tuple[list[str], list[Indices]]:
    """The largest clients, with some random rows of each."""
    train, rng = federation.train, _random.generator(0, "inspection pictures")
    largest = np.lexsort((rng.random(len(train.sizes)), -train.sizes))[:_CLIENTS]
    chosen = np.sort(largest[train.sizes[largest] > 0])
    rows = [train.starts[one] + rng.permutation(train.sizes[one])[:count] for one in chosen]
    return [shortened(federation.clients[one], 16) for one in chosen], rows


def _plane(federation: Federation, rows: Indices, y: Array) -> tuple[Array, tuple[str, str]]:
    x, rng = federation.train.x, _random.generator(0, "inspection plane")
    if x[0].size == 1:
        real = federation.task == "regression"
        up = federation.target_scale.restore(y) if real else y
        return np.column_stack([x[rows].reshape(-1), up]), ("input", "target" if real else "label")
    if x[0].size == 2:
        points, note = x[rows].reshape(-1, 2).astype(np.float64), ""
        if len(np.unique(points, axis=0)) < len(points) / 2:
            # Equal rows would hide one another.
            points += 0.015 * np.ptp(points, axis=0) * rng.standard_normal(points.shape)
            note = ", jittered"
        return points, (f"first input{note}", f"second input{note}")
    flat = standardize(x, rows, rng)
    points = np.zeros((len(rows), 2))
    points[:, : min(2, len(rows))] = leading_axes(flat, 2, rng)
    return points, ("first principal component", "second principal component")


def _by_class(federation: Federation, figure: Figure, y: Array) -> tuple[Array, Array]:
    """Each point's colour and marker. Adds their key to the figure."""
    classes, counts = np.unique(y, return_counts=True)
    common = np.sort(classes[np.argsort(-counts, kind="stable")[:_CLASSES]])
    looks = dict(zip(common, zip(cycle(COLOURS), cycle(_MARKERS)), strict=False))
    other = GREY, "."
    key = [(_label(federation, one), *look) for one, look in looks.items()]
    key = [("others", *other)] * (len(common) < len(classes)) + key
    names = [name for name, *_ in key]
    figure.legend(
        [Line2D([], [], color=colour, marker=marker, ls="") for _, colour, marker in key],
        names,
        loc="outside upper left",
        ncols=60 // (max(map(len, names)) + 5),
        title="label",
        alignment="left",
        handletextpad=0.1,
        columnspacing=0.8,
    )
    colours, markers = np.array([looks.get(one, other) for one in y]).T
    return colours, markers


def _by_value(federation: Federation, figure: Figure, y: Array) -> tuple[Array, Array]:
    values = federation.target_scale.restore(y)
    scale = ScalarMappable(Normalize(values.min(), values.max()))
    figure.colorbar(scale, ax=figure.axes, label="target", aspect=40)
    return scale.to_rgba(values), np.full(len(y), "o")


def _label(federation: Federation, y: Array) -> str:
    if federation.task == "classification":
        return shortened(federation.class_names[int(y)], 11)
    return f"{float(federation.target_scale.restore(y)):.3g}"
