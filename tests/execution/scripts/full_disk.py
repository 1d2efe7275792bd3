"""Runs a study on a small disk that is enlarged a little after each failure."""

import json
import subprocess
import sys
from pathlib import Path

import fedgauge as fg

study, disk = map(Path, sys.argv[1:])
failures, kilobytes = [], 8
while True:
    subprocess.run(["mount", "-o", f"remount,size={kilobytes}k", disk], check=True)
    try:
        fg.run_study(study, out=disk, threads=1)
        break
    except fg.FedgaugeError as error:
        failures.append(str(error))
        assert not (disk / "summary.json").exists()
        assert kilobytes < 10**5
        kilobytes = 8 + 3 * kilobytes // 2
same = fg.load(disk).summary == fg.run_study(study, threads=1).summary
print(
    json.dumps({"failures": failures, "same": same, "parts": [*map(str, disk.rglob("*.partial"))]})
)
