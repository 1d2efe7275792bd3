"""Runs a shipped study as any other, then sets its result beside the published claims."""

import shlex
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedgauge._files import read_json
from fedgauge._words import counted
from fedgauge.errors import FedgaugeError, check_choice
from fedgauge.report.exports import write_files
from fedgauge.reproduction.catalog import EXPERIMENTS, study_file
from fedgauge.reproduction.claims import Claim
from fedgauge.reproduction.document import findings_files
from fedgauge.reproduction.findings import Cells, Curves, Findings, Table
from fedgauge.reproduction.points import Points
from fedgauge.results.folder import FINDINGS, claim
from fedgauge.results.result import Result
from fedgauge.studyfile.reading import dotted, read_sweep

_SCALES = {"quick": "Quick scale, no test of the paper", "paper": "Paper scale"}


@dataclass(frozen=True)
class Reproduction:
    name: str
    scale: str
    changes: Sequence[str]
    """The user's own overrides."""

    def __post_init__(self) -> None:
        check_choice("experiment", self.name, EXPERIMENTS)
        check_choice("scale", self.scale, _SCALES)

    @classmethod
    def behind(cls, result: Result, folder: Path) -> "Reproduction | None":
        """The one that made a saved result, if any did."""
        command = result.summary.get("command") or ""
        stored = folder / FINDINGS / "findings.json"
        # `fedgauge run` on the same study rewrites the summary, and leaves the findings.
        if not command.startswith("fedgauge reproduce ") and stored.is_file():
            command = str(read_json(stored).get("command"))
        if not command.startswith("fedgauge reproduce ") or "study" not in result.summary:
            return None
        try:
            _, _, name, _, scale, *changes = shlex.split(command)
            return cls(name, scale, changes[1::2])
        except ValueError as error:
            raise FedgaugeError(f"cannot redraw {folder / FINDINGS}: {error}") from error

    @property
    def study(self) -> Path:
        return study_file(self.name)

    @property
    def overrides(self) -> list[str]:
        return [*EXPERIMENTS[self.name].quick * (self.scale == "quick"), *self.changes]

    @property
    def command(self) -> str:
        words = ["fedgauge", "reproduce", self.name, "--scale", self.scale]
        return shlex.join(words + [word for change in self.changes for word in ("--set", change)])

    def check_changes(self) -> None:
        """Refuse, before anything is trained, those under which the claims mean nothing."""
        if not self.changes:
            return
        sweep = read_sweep(self.study, self.overrides)
        swept = dotted(tomllib.loads(self.study.read_text("utf-8")).get("sweep", {}))
        studies = [point.study for point in sweep.points]
        obstacles = {
            "another metric": any(study.metric not in (None, "accuracy") for study in studies),
            "a switch rule": any(study.switch is not None for study in studies),
            "a further swept key": bool(sweep.keys.keys() - swept.keys()),
        }
        for obstacle, is_there in obstacles.items():
            if is_there:
                raise FedgaugeError(
                    f"the claims cannot be judged with {obstacle}; for the study alone, use "
                    f"fedgauge run {shlex.quote(str(self.study))}"
                )

    def judge(self, result: Result) -> Findings:
        points = Points(result)
        found = list(EXPERIMENTS[self.name].judge(points))
        return Findings(
            experiment=self.name,
            title=result.summary["name"],
            command=self.command,
            scale=f"{_SCALES[self.scale]}{', with changes' * bool(self.changes)}: {_size(points)}",
            claims=[each for each in found if isinstance(each, Claim)],
            tables=[each for each in found if isinstance(each, Table)],
            figures=[each for each in found if isinstance(each, Curves | Cells)],
        )

    def publish(self, result: Result, folder: Path) -> Findings:
        findings = self.judge(result)
        with claim(folder):
            write_files(findings_files(findings), folder / FINDINGS)
        return findings


def _size(points: Points) -> str:
    """What was really run, whatever the scale is called."""
    first, *others = points
    seeds = len(first.summary["method"]["seeds"])
    parts = [f"{len(others) + 1} points"] * bool(others)
    parts += [f"{first.settings['training.rounds']:,} rounds", counted(seeds, "seed")]
    parts += ["so intervals cover only the clients' spread"] * (seeds == 1)
    if first.settings["data.source"] == "emnist" and first.settings["data.split"] != "balanced":
        parts += [f"on {first.summary['data']['name']} as a stand-in for the balanced split"]
    return ", ".join(parts)
