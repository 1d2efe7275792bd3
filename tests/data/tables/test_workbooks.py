"""What a spreadsheet shows is what is read."""

import zipfile

import pandas as pd
import pytest

from fedgauge import FedgaugeError

openpyxl = pytest.importorskip("openpyxl")


@pytest.fixture
def write(tmp_path):
    def write(frame, change=lambda sheet: None, **options):
        with pd.ExcelWriter(tmp_path / "book.xlsx", engine="openpyxl") as book:
            frame.to_excel(book, **{"index": False} | options)
            change(book.book.active)
        return tmp_path / "book.xlsx"

    return write


def test_the_sheet_with_the_named_columns_is_read(frame, write, load):
    path = write(pd.DataFrame({"About": ["Visits"]}))
    with pd.ExcelWriter(path, mode="a") as book:
        frame.to_excel(book, sheet_name="2024", index=False, startrow=2, startcol=1)
    assert load(path).fingerprint == load(frame).fingerprint
    with pd.ExcelWriter(path, mode="a") as book:
        frame[:30].to_excel(book, sheet_name="2025", index=False)
    with pytest.raises(FedgaugeError, match="set sheet to one of '2024', '2025'"):
        load(path)
    assert load(path, sheet="2025").rows == 30


def test_a_merged_cell_fills_its_rows_but_a_merged_title_stays_a_title(frame, write, load):
    def add_title(sheet):
        sheet["A1"] = "Visits"
        sheet.merge_cells("A1:F2")

    frame = frame.sort_values(["site", "colour"])
    path = write(frame.set_index(["site", "colour", "age"]), add_title, index=True, startrow=2)
    assert load(path).fingerprint == load(frame).fingerprint


def test_numbers_shown_with_leading_zeros_are_codes(frame, write, read):
    def pad(sheet):
        for cell in sheet["C"]:
            cell.number_format = "00000"

    table = read(write(frame.assign(age=[2134, 60614] * 30), pad))
    assert table.features[0].labels == ("02134", "60614")


def test_formulas_that_were_never_calculated_are_named(frame, write, load):
    with pytest.raises(FedgaugeError, match="never to have been calculated, as in cell F2"):
        load(write(frame.assign(outcome="=C2>40")))
    totals = load(write(frame, lambda sheet: sheet.append(["Total", None, "=SUM(C2:C61)"])))
    assert "cell C62" in totals.origin.warnings[0]


@pytest.mark.parametrize(("value", "warnings"), [(b"0", 1), (b"5", 0)])
def test_formulas_that_all_store_0_are_doubted(value, warnings, frame, write, load, tmp_path):
    path = tmp_path / "calculated.xlsx"
    with zipfile.ZipFile(write(frame.assign(z="=2+3"))) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            stored = old.read(name).replace(b"<v />", b"<v></v>").replace(b"<v/>", b"<v></v>")
            new.writestr(name, stored.replace(b"<v></v>", b"<v>%b</v>" % value))
    assert len(load(path).origin.warnings) == warnings
