"""The clients' sizes, labels and own training rows (after Behrens, Figures 1 to 3 and 10)."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fedgauge import _random
from fedgauge._words import shortened
from fedgauge.data.arrays import NO_LABEL
from fedgauge.data.federation import Federation
from fedgauge.data.heterogeneity.sample import leading_axes, standardize
from fedgauge.data.split import Array, Indices, starts_of
from fedgauge.report.figures import CLIENTS_NAMED, COLOURS, GREY

_DRAWN = 200
_CLASSES_DRAWN = 100
_CLIENTS = 8
_POINTS = 200
_IMAGES = 8
# Seven colours and five shapes share no factor, so every class drawn gets its own combination.
_MARKERS = "os^Dv"
_CLASSES = 12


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
    targets = [y[y != NO_LABEL] for y in targets]
    classes = _commonest(np.concatenate(targets), _CLASSES_DRAWN)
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
    restored = map(federation.target_scale.restore, targets)
    ranges = np.array([np.quantile(y, (0.1, 0.5, 0.9)) for y in restored])
    order = np.argsort(ranges[:, 1], kind="stable")
    figure, axes = _client_axes(federation, drawn[order], "Targets", "by median")
    low, median, high = ranges[order].T
    rows = np.arange(len(order))
    axes.hlines(rows, low, high, color=COLOURS[5], linewidth=min(3, 150 / len(rows)))
    axes.plot(median, rows, "o", color=COLOURS[0], ms=5 if len(rows) <= CLIENTS_NAMED else 2)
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


def scatter_figure(federation: Federation) -> Figure:
    """One panel for each client and one for them together, on shared axes."""
    names, rows = _examples(federation, _POINTS)
    together = np.concatenate(rows)
    y = _last_targets(federation)[together]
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
        axes.scatter(*points.T, s=4, color="#E6E6E6", linewidths=0, rasterized=True)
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
    x, y = federation.train.x, _last_targets(federation)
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
    common = _commonest(y, _CLASSES)
    looks = dict(zip(common, zip(cycle(COLOURS), cycle(_MARKERS)), strict=False))
    other = GREY, "."
    key = [(_label(federation, one), *look) for one, look in looks.items()]
    key = [("others", *other)] * (not np.isin(y, common).all()) + key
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


def _commonest(labels: Array, count: int) -> Array:
    classes, counts = np.unique(labels[labels != NO_LABEL], return_counts=True)
    return np.sort(classes[np.argsort(-counts, kind="stable")[:count]])


def _last_targets(federation: Federation) -> Array:
    """A sequence is shown by its last target that is not padding."""
    y = federation.train.y.reshape(len(federation.train.y), -1)
    last = -1 - np.argmax(y[:, ::-1] != NO_LABEL, axis=1)
    return np.asarray(y[np.arange(len(y)), last])


def _label(federation: Federation, y: Array) -> str:
    if federation.task == "classification":
        return "none" if y == NO_LABEL else shortened(federation.class_names[int(y)], 11)
    return f"{float(federation.target_scale.restore(y)):.3g}"
