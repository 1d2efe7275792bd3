"""The advised model's coefficients, as a table for the page."""

import pandas as pd

from fedgauge._words import counted
from fedgauge.report.text_table import Row, TextTable

_LISTED = 30


def coefficients_table(lines: pd.DataFrame) -> TextTable:
    """Those of the global model, or else of the first client."""
    client = lines["client"].iloc[0]
    lines = lines[lines["client"].isna() if pd.isna(client) else lines["client"] == client]
    has_classes = lines["class"].nunique() > 1
    rows = []
    for line in lines.head(_LISTED).to_dict("records"):
        low, high = line["approximate_low"], line["approximate_high"]
        interval = "n/a" if pd.isna(low) else f"{low:.3g} to {high:.3g}"
        cells = [f"{line['coefficient']:.3g}".replace("nan", "n/a"), interval, line["meaning"]]
        rows.append(Row(line["column"], [line["class"]] * has_classes + cells))
    if len(lines) > _LISTED:
        rows.append(Row("…", remark=counted(len(lines) - _LISTED, "more line")))
    units = "the target's units"
    if pd.notna(name := lines["class"].iloc[0]):
        units = "logits of each class" if has_classes else f"log-odds of “{name}”"
    whose = "all clients in common" if pd.isna(client) else f"the client “{client}”"
    caption = (
        f"For {whose}, in {units}. A slope is for one unit of its column. The intervals are "
        "approximate: they take rows to be independent, and ignore that the model was chosen among "
        "others. All lines, and any clients' own, are in tables/coefficients.csv."
    )
    headings = ["Column", *["Class"] * has_classes, "Coefficient", "Approximate, 95% interval"]
    return TextTable([*headings, "Meaning"], rows, caption, ("Class", "Meaning"))
