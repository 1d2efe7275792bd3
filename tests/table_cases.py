"""Small tables with sites, for the learners that are not networks."""

import numpy as np
import pandas as pd

import fedgauge as fg
from fedgauge.sites.questions import Dialogue, Site
from fedgauge.sites.simulated import SimulatedSites


class SitesApart(SimulatedSites):
    """Each client answers by itself, as real sites do."""

    def dialogue(self, group="training"):
        asked = self.gathered() if group == "training" else self.gathered().unseen
        return Dialogue(map(Site, asked.train.each()) if asked else ())


def rows(classes=0, sites=8, each=60, levels=0, seed=0):
    """y = 2a + (own slope)·a + |b| + (colour) + (own level) + (teacher) + noise, or cut up."""
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(sites), each)
    a, b, noise = rng.normal(size=(3, len(site)))
    colour, teacher = rng.integers(3, size=len(site)), rng.integers(levels or 1, size=len(site))
    y = (2 + rng.normal(0, 0.5, sites)[site]) * a + abs(b) + colour + rng.normal(size=sites)[site]
    y += rng.normal(size=levels or 1)[teacher] + noise
    frame = pd.DataFrame({"site": site, "a": a, "b": b, "y": y})
    frame["colour"] = np.array(["blue", "green", "red"])[colour]
    if levels:
        frame["teacher"] = [f"t{each}" for each in teacher]
    if classes:
        frame["y"] = pd.qcut(y, classes, labels=list("pqrstu"[:classes])).astype(str)
    return frame


def federation(frame, **options):
    options = {"validation_share": 0, "test_share": 0, **options}
    return fg.data.table(frame, client="site", target="y", **options)
