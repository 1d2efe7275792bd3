"""The facts of an inspection as plain values: the content of `inspect.json`."""

from typing import Any

import numpy as np

from fedgauge._files import FORMAT
from fedgauge._words import counted
from fedgauge.data.arrays import NO_LABEL
from fedgauge.data.federation import Federation
from fedgauge.data.heterogeneity import Diagnosis
from fedgauge.report.text_table import Row, TextTable

MAKER = "fedgauge inspect"
_LABELS_LISTED = 3


def summarize(federation: Federation, diagnosis: Diagnosis) -> dict[str, Any]:
    origin = federation.origin
    return {
        "format": FORMAT,
        "made_by": MAKER,
        "name": origin.name,
        "task": federation.task,
        "input_shape": list(federation.input_shape),
        "classes": list(federation.class_names),
        "clients": len(federation.clients),
        "unseen_clients": len(federation.unseen.clients) if federation.unseen else 0,
        "rows": {
            "read": federation.rows + sum(origin.dropped.values()),
            "used": federation.rows,
            "dropped": dict(origin.dropped),
        },
        "notes": list(origin.notes),
        "warnings": list(origin.warnings),
        "diagnosis": diagnosis.to_dict(),
        "per_client": [_client(federation, at) for at in range(len(federation.clients))],
    }


def _client(federation: Federation, position: int) -> dict[str, Any]:
    name = federation.clients[position]
    sizes = {part: int(split.sizes[position]) for part, split in federation.parts.items()}
    y = federation.train[name][1]
    if federation.task == "classification":
        labels, counts = np.unique(y[y != NO_LABEL], return_counts=True)
        held = {federation.class_names[k]: int(n) for k, n in zip(labels, counts, strict=True)}
        return {"name": name, **sizes, "labels": held}
    values = federation.target_scale.restore(y)
    mean = float(values.mean()) if len(y) else None
    spread = float(values.std(ddof=1)) if len(y) > 1 else None
    return {"name": name, **sizes, "target_mean": mean, "target_sd": spread}


def headline(summary: dict[str, Any]) -> str:
    sizes = [client["train"] for client in summary["per_client"]]
    span = f"{min(sizes):,}" + (f" to {max(sizes):,}" if max(sizes) > min(sizes) else "")
    unseen = f" (and {summary['unseen_clients']:,} unseen)" if summary["unseen_clients"] else ""
    task = f"{len(summary['classes']):,} classes" if summary["classes"] else summary["task"]
    return (
        f"{counted(summary['clients'], 'client')}{unseen} with {span} "
        f"training rows each; {task}; inputs of size {'×'.join(map(str, summary['input_shape']))}; "
        f"{summary['rows']['used']:,} of {summary['rows']['read']:,} rows used."
    )


def reading_notes(summary: dict[str, Any]) -> list[str]:
    dropped = summary["rows"]["dropped"].items()
    return [*summary["notes"], *(f"Rows dropped, {why}: {count:,}." for why, count in dropped)]


def clients_table(summary: dict[str, Any], limit: int) -> TextTable:
    """Beyond `limit` clients, the largest only."""
    clients, caption = summary["per_client"], ""
    if len(clients) > limit:
        clients = sorted(clients, key=lambda client: -client["train"])[:limit]
        caption = f"The {limit} largest clients; inspect.json and --json list them all."
    parts = ("train", "validation", "test")
    rows = [Row(one["name"], [*(f"{one[part]:,}" for part in parts), _mix(one)]) for one in clients]
    mix = "Training labels" if summary["classes"] else "Target (mean ± s.d.)"
    return TextTable(["Client", *map(str.capitalize, parts), mix], rows, caption, [mix])


def _mix(client: dict[str, Any]) -> str:
    if not client["train"]:
        return "none"
    if "labels" not in client:
        spread = "" if client["target_sd"] is None else f" ± {client['target_sd']:.3g}"
        return f"{client['target_mean']:.4g}{spread}"
    counts = sorted(client["labels"].items(), key=lambda item: -item[1])
    total = sum(count for _, count in counts)
    shares = [f"{label}: {count / total:.0%}" for label, count in counts[:_LABELS_LISTED]]
    more = len(counts) - _LABELS_LISTED
    return ", ".join(shares) + (f", {more} more" if more > 0 else "")
