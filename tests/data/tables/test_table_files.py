"""A file as people really save it gives the result of a clean one, or a message."""

import gzip
import hashlib
import re
import subprocess
import sys
from inspect import signature

import numpy as np
import pytest

from fedgauge import FedgaugeError
from fedgauge.data.tables import limits, table
from fedgauge.studyfile.sources import SOURCES


def csv(frame, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def below_header(frame, line):
    return csv(frame).replace("\n", f"\n{line}\n", 1)


SAME = {
    "plain": csv,
    "tabs": lambda f: csv(f, sep="\t"),
    "bars": lambda f: csv(f, sep="|"),
    "spaces": lambda f: csv(f, sep=" "),
    "decimal commas": lambda f: csv(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: csv(f, decimal=","),
    "thousands": lambda f: csv(f.assign(cost=f.cost.map("{:,}".format))),
    "currency": lambda f: csv(f.assign(cost=f.cost.map("${:,}".format))),
    "day first": lambda f: csv(f, date_format="%d.%m.%Y"),
    "month first": lambda f: csv(f, date_format="%m/%d/%y"),
    "byte-order mark": lambda f: csv(f).encode("utf-8-sig"),
    "windows": lambda f: csv(f, lineterminator="\r\n").encode("cp1252"),
    "old mac line ends": lambda f: csv(f, lineterminator="\r"),
    "utf-16": lambda f: csv(f, sep="\t").encode("utf-16"),
    "utf-16 unmarked": lambda f: csv(f).encode("utf-16-be"),
    "gzip": lambda f: gzip.compress(csv(f).encode()),
    "title": lambda f: "Outcome, by site\nExported:,2024-05-01\n\n" + csv(f),
    "padded title": lambda f: "Visits,,,,,\n,,,,,\n" + csv(f),
    "separator line": lambda f: "sep=;\n" + csv(f, sep=";"),
    "empty rows": lambda f: below_header(f, "\n  \n,,,,,") + ",,,,,\n\n",
    "stray spaces": lambda f: csv(f).replace(",", " , "),
    "trailing separator": lambda f: csv(f).replace("\n", ",\n"),
    "all quoted": lambda f: csv(f, quoting=1),
    "header case": lambda f: csv(f.rename(columns=str.upper)),
    "value case": lambda f: csv(f).replace("Bern", "BERN", 1).replace("well", "Well.", 2),
    "decomposed accents": lambda f: csv(f).replace("ü", "u\u0308", 3),
    "column order": lambda f: csv(f.iloc[:, ::-1]),
    "index with gaps": lambda f: csv(f.set_axis(f.index * 3), index=True),
    "parquet": lambda f: f.to_parquet(),
    "R's write.table": lambda f: csv(f, sep=" ", index=True, index_label=False, quoting=2),
    "SAS datetimes": lambda f: csv(f, date_format="%d%b%Y:%H:%M:%S"),
    "Oracle time stamps": lambda f: csv(f, date_format="%d-%b-%y %I.%M.%S.000 %p"),
    "psql's rule": lambda f: below_header(f, "-----+---+---").replace(",", " | "),
    "markdown": lambda f: below_header(f, ":--," * 5 + "--:").replace(",", "|"),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_frames_result(form, frame, save, load):
    federation = load(save(SAME[form](frame)))
    assert federation.fingerprint == load(frame).fingerprint
    assert federation.clients == ("Bern", "St. Gallen", "Zürich")
    assert not federation.origin.dropped


@pytest.mark.parametrize(
    ("write", "reason"),
    [
        (lambda f: below_header(f, ",,years,CHF,,"), "units below the header"),
        (lambda f: csv(f) + "Total,,2700,99999,,\n", "totals below the table"),
        (lambda f: csv(f) + "\nSource: our records\n", "remark below the table"),
        (lambda f: csv(f[:55]) + csv(f[55:]), "repeated header"),
        (lambda f: csv(f[:9]) + csv(f[9:]), "repeated header"),
        (lambda f: csv(f) + "Bern,2024-01-01,30,1.5,red,?\n", "missing target"),
        (lambda f: csv(f) + ",2024-01-01,30,1.5,pink,cured\n", "missing client"),
    ],
)
def test_rows_that_are_not_data_are_counted(write, reason, frame, save, load):
    federation = load(save(write(frame)))
    assert federation.origin.dropped == {reason: 1}
    assert federation.fingerprint == load(frame).fingerprint


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["Москва", "Новосибирск", "Екатеринбург"]),
        ("cp932", ["東京の病院", "大阪のクリニック", "さっぽろ"]),
        ("cp1252", ["Besançon", "Gießen", "São Paulo"]),
    ],
)
def test_legacy_encodings_are_found_and_named(encoding, names, frame, save, load):
    frame = frame.drop(columns="colour").assign(site=names * 20)
    federation = load(save(csv(frame).encode(encoding)))
    assert set(federation.clients) == set(names)
    assert f"read as {encoding}" in federation.origin.notes[0]


@pytest.mark.parametrize("name", ["Łódź", "Ελλάδα", "é", "≥3", "β-blocker", "€5", "plain"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_unicode_is_never_taken_for_a_code_page(name, encoding, save, load):
    rows = "".join(f"{name if i % 3 else 'Bern'},{20 + i * 7 % 50},{i % 2}\n" for i in range(30))
    assert name in load(save(f"site,age,outcome\n{rows}".encode(encoding))).clients


def test_a_given_encoding_is_used(frame, save, load):
    path = save(csv(frame.replace("Bern", "Łódź")).encode("cp1250"))
    assert "Łódź" in load(path, encoding="cp1250").clients
    with pytest.raises(FedgaugeError, match="is not utf-8 text"):
        load(path, encoding="utf-8")
    with pytest.raises(FedgaugeError, match="unknown encoding 'ansii'"):
        load(path, encoding="ansii")


def test_a_file_that_is_partly_utf8_shows_how_it_was_read(frame, save, load):
    path = save(csv(frame[:30]).encode() + csv(frame[30:], header=False).encode("cp1252"))
    assert re.search(
        r"read as \w+, which is a guess; if 'Z.+rich' looks", load(path).origin.notes[0]
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("site,x,outcome\n", "no rows of data"),
        ("site,x,outcome\na,1,y\n\na,2,5,n\na,3,y\n", "row 4 of table.csv has 4 cells"),
        ("site,x,outcome\na,1,y\na,2,n\na,3", "row 4 of table.csv has 2 cells"),
        ('site,x,outcome\na,1,y\na,"2,n\na,3,y\n', "row 3 of table.csv opens a quote"),
        ('site,x,outcome\na,1,y\na,"u,n\na,v",y\n', "row 3 of table.csv opens a quote"),
        ("site,x,x,outcome\na,1,2,y\n", "column 3 of table.csv repeats the name 'x'"),
        ("site,x,outcomes\na,1,y\n", "did you mean 'outcomes'"),
        ("a,1,2\nb,3,4\n", "no header, so its columns are 'column_1' to 'column_3'"),
        ("<!DOCTYPE html><html>Sign in</html>", "HTML"),
        ("PRAGMA foreign_keys=OFF;\nCREATE TABLE t (\n", "SQL"),
        (b"$FL2@(#) IBM SPSS STATISTICS", "an SPSS file"),
        (b"<stata_dta><header>", "a Stata file"),
        (b"HEADER RECORD*******LIBRARY", "a SAS file"),
        (gzip.compress(b"X\n\0\0\0\3", mtime=0), "an R data file"),
        (b"SQLite format 3\0", "a database"),
        (bytes(range(256)) * 9, "not text in a known encoding"),
        (b"PK\x03\x04 cut off", "not a readable xlsx"),
        (b"PAR1\x15 cut off", "not a readable Parquet"),
        (b"\xd0\xcf\x11\xe0", "old or password-protected Excel"),
        (gzip.compress(b"site,x,outcome\n", mtime=0)[:-6], "cut off"),
    ],
)
def test_broken_files_are_refused_with_the_cause(content, message, save, load):
    with pytest.raises(FedgaugeError, match=message):
        load(save(content))


def test_a_missing_file_is_named(tmp_path, load):
    with pytest.raises(FedgaugeError, match=r"cannot read .*absent\.csv"):
        load(tmp_path / "absent.csv")


def test_names_for_a_file_without_a_header(frame, save, load):
    expected, names = load(frame).fingerprint, list(frame)
    assert load(save(csv(frame, header=False)), names=names).fingerprint == expected
    assert load(save(csv(frame, header=list("abcdef"))), names=names).fingerprint == expected
    with pytest.raises(FedgaugeError, match="has 6 columns, but names has 7"):
        load(save(csv(frame, header=False)), names=[*names, "more"])


@pytest.mark.parametrize("header", [True, False])
def test_a_value_equal_to_a_columns_name_is_no_header(header, frame, save):
    frame = frame.rename(columns={"outcome": "well"}).drop(columns="site")
    folder = save(csv(frame, header=header), "sites/a.csv").parent
    assert table(folder, target="well", names=() if header else list(frame)).rows == 60


def test_a_folders_files_may_each_be_written_differently(frame, save, load):
    forms = {"Bern": "decimal commas", "St. Gallen": "parquet", "Zürich": "month first"}
    for site, rows in frame.groupby("site"):
        folder = save(SAME[forms[site]](rows.drop(columns="site")), f"sites/{site}.csv").parent
    save("About these files", "sites/README.txt")
    federation = table(folder, target="outcome")
    assert "not read as tables: 'README.txt'" in federation.origin.notes
    expected = load(frame)
    assert federation.clients == expected.clients
    np.testing.assert_allclose(federation.test.x, expected.test.x, atol=1e-6)


def test_no_client_or_row_of_a_folder_is_lost(save):
    texts = {f"{n}.csv": f"x,y\n{n}.5,a\n{n}.25,b\n0.75,\n" for n in range(101)}
    for name, text in texts.items():
        folder = save(text, f"sites/{name}").parent
    federation = table(folder, target="y")
    assert federation.clients == tuple(map(str, range(101)))
    assert (federation.rows, federation.origin.dropped) == (202, {"missing target": 101})
    assert federation.origin.checksums == {
        name: hashlib.sha256(text.encode()).hexdigest() for name, text in texts.items()
    }


def test_a_folders_file_in_another_format_is_refused_not_skipped(save):
    save("x,y\n1.5,a\n2.5,b\n", "sites/a.csv")
    with pytest.raises(FedgaugeError, match=r"b\.sav is an SPSS file"):
        table(save(b"$FL2", "sites/b.sav").parent, target="y")


def test_a_column_absent_from_one_file_is_missing_there(save):
    save("x,z,y\n1.5,7,a\n2.5,9,b\n", "sites/a.csv")
    federation = table(save("Y,X\na,3.5\nb,4.5\n", "sites/b.csv").parent, target="y")
    assert "column 'z' is absent from 'b.csv'" in federation.origin.warnings[0]
    assert "missing values in: 'z'" in federation.origin.notes


def test_each_change_gives_a_new_fingerprint(frame, save, load):
    path = save(csv(frame))
    changes = [
        {},
        {"time": "visit"},
        {"group": "age"},
        {"seed": 1},
        {"test_share": 0.3},
        {"unseen_clients": 1},
    ]
    prints = [load(path, **change).fingerprint for change in changes]
    frame.loc[7, "cost"] += 1
    prints.append(load(save(csv(frame))).fingerprint)
    assert len(set(prints)) == len(prints)


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("bytes", 100, "bytes, and the limit is 100"),
        ("columns", 5, "6 columns, and the limit is 5"),
        ("cells", 300, "cells, and the limit is 300"),
        ("categories", 2, "'colour' has 3 categories"),
        ("classes", 1, "2 classes, and the limit is 1"),
        ("input values", 359, "360 input values"),
    ],
)
def test_limits(limit, value, message, frame, save, load, monkeypatch):
    monkeypatch.setitem(limits.LIMITS, limit, value)
    with pytest.raises(FedgaugeError, match=message):
        load(save(csv(frame)))


def test_pandas_loads_late_and_reading_needs_no_network(frame, save):
    script = """if True:
        import sys
        from fedgauge.data.tables import table
        assert not {"pandas", "pyarrow", "sklearn"} & set(sys.modules)
        calls = []
        sys.addaudithook(lambda event, _: calls.append(event))
        assert table(sys.argv[1], client="site", target="outcome").rows == 60
        assert not {"socket.connect", "socket.getaddrinfo"} & set(calls)
    """
    subprocess.run([sys.executable, "-c", script, save(csv(frame))], check=True)


def test_a_study_file_has_every_option_with_the_same_default(frame, save, load):
    for name, parameter in list(signature(table).parameters.items())[1:]:
        field = SOURCES["table"].model_fields[name]
        assert field.is_required() or field.default == parameter.default
    given = {"path": "table.csv", "client": "site", "target": "outcome", "unseen_clients": ["bern"]}
    section = SOURCES["table"].model_validate(given, context={"folder": save(csv(frame)).parent})
    assert section.load().fingerprint == load(frame, unseen_clients=["Bern"]).fingerprint


def test_utf8_with_many_accents_is_not_taken_for_a_code_page(frame, save, load):
    frame.loc[::8, "colour"] = "déjà réglé"
    assert "Zürich" in load(save(csv(frame))).clients


def test_text_is_not_taken_for_a_database_by_one_word(frame, save, load):
    text = frame.rename(columns={"visit": "no_DUCKS"}).to_csv(index=False)
    assert load(save(text)).rows == len(frame)
