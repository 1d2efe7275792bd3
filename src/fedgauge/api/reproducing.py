"""Runs a shipped study as any other, then sets its result beside the published claims."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedgauge.errors import FedgaugeError, check_choice
from fedgauge.reproduction.catalog import EXPERIMENTS, Experiment
from fedgauge.reproduction.document import judge, write_findings
from fedgauge.reproduction.findings import Findings
from fedgauge.results.folder import FINDINGS, claim
from fedgauge.results.result import Result
from fedgauge.studyfile.reading import read_sweep

SCALES = ("quick", "paper")


@dataclass(frozen=True)
class Reproduction:
    experiment: Experiment
    scale: str
    changes: Sequence[str]
    """The user's own overrides."""

    @classmethod
    def named(cls, name: str, scale: str, changes: Sequence[str]) -> "Reproduction":
        check_choice("experiment", name, EXPERIMENTS)
        check_choice("scale", scale, SCALES)
        asked = cls(EXPERIMENTS[name], scale, changes)
        asked._check_claims_apply()
        return asked

    def _check_claims_apply(self) -> None:
        path = self.experiment.study
        sweep, shipped = read_sweep(path, self.overrides), read_sweep(path)
        studies = [point.study for point in sweep.points]
        obstacles = {
            "another metric": any(study.metric not in (None, "accuracy") for study in studies),
            "a switch rule": any(study.switch is not None for study in studies),
            "a further swept key": bool(sweep.keys.keys() - shipped.keys.keys()),
        }
        for obstacle, is_there in obstacles.items():
            if is_there:
                raise FedgaugeError(
                    f"the claims cannot be judged with {obstacle}; for the study alone, use "
                    f"fedgauge run {shlex.quote(str(path))}"
                )

    @property
    def overrides(self) -> list[str]:
        return [*self.experiment.quick * (self.scale == "quick"), *self.changes]

    @property
    def command(self) -> str:
        words = ["fedgauge", "reproduce", self.experiment.name, "--scale", self.scale]
        return shlex.join(words + [word for change in self.changes for word in ("--set", change)])

    def findings(self, result: Result) -> Findings:
        scale = "Paper scale" if self.scale == "paper" else "Quick scale, no test of the paper"
        return judge(
            self.experiment, result, self.command, scale + ", with changes" * bool(self.changes)
        )

    def publish(self, result: Result, folder: Path) -> Findings:
        findings = self.findings(result)
        with claim(folder):
            write_findings(findings, folder / FINDINGS)
        return findings
