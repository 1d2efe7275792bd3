"""Which inputs stand for which of a table's columns, for learners that treat them differently."""

from dataclasses import dataclass

import numpy as np

from fedgauge.data.federation import Federation
from fedgauge.data.tables.encoding.preprocessing import Preprocessing, Scaler


@dataclass(frozen=True)
class Feature:
    """A number, which is one input, or a category, which is an indicator for each common level."""

    name: str
    start: int
    """Its first place among the flat inputs."""
    indicators: tuple[str, ...] = ()
    """The names of a category's inputs. An indicator is set where it is positive."""
    scale: float = 1.0
    """One unit of a number's input, in the column's own units."""
    levels: int = 0
    """How many it has in all, if that is too many for indicators and it has level codes."""
    codes: tuple[int, ...] = ()
    """The level code of each indicator then."""


def features_of(federation: Federation) -> tuple[Feature, ...]:
    """Inputs that did not come from a table count as numbers."""
    width, stored = int(np.prod(federation.input_shape)), federation.origin.preprocessing
    fitted = Preprocessing.from_json(stored) if stored else None
    if fitted is None or len(fitted.input_names) != width:
        return tuple(Feature(f"input {at}", at) for at in range(width))
    features, start, has_codes = [], 0, federation.train.levels is not None
    for encoder in fitted.encoders:
        names = tuple(encoder.input_names)
        if isinstance(encoder, Scaler):
            features.append(Feature(encoder.name, start, scale=encoder.scale or 1.0))
            features += [Feature(name, start + 1, (name,)) for name in names[1:]]
        else:
            place = {label: at for at, label in enumerate(encoder.levels) if has_codes}
            codes = tuple(place[label] for label, _ in encoder.shares) if place else ()
            features.append(Feature(encoder.name, start, names, levels=len(place), codes=codes))
        start += len(names)
    return tuple(features)
