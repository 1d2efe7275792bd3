"""Writes two simulated tables into the current folder: clinics.csv and new-patients.csv.

No real patient is in them, and the rule that labels them is not medicine. Each of 40 clinics has
about 50 patients, too few to learn 14 effects well. The effects are the same everywhere, but each
clinic has its own base rate. So there is something to share, and something to keep personal.
"""

import numpy as np
import pandas as pd

CLINICS, PATIENTS = 40, 2000
# Mean, standard deviation, decimals, and the effect of one standard deviation on the log-odds.
MEASUREMENTS = {
    "age": (62, 11, 0, 1.0),
    "bmi": (27, 4, 1, 0.6),
    "systolic": (132, 16, 0, 0.7),
    "pulse": (76, 11, 0, 0.5),
    "glucose": (6.2, 1.0, 1, 0.8),
    "cholesterol": (5.2, 0.9, 1, 0.5),
    "creatinine": (88, 16, 0, 0.8),
    "haemoglobin": (13.5, 1.4, 1, -0.7),
    "sodium": (139, 3, 0, -0.5),
    "albumin": (40, 4, 0, -0.7),
}
# The equally likely values, each with its effect on the log-odds.
CATEGORIES = {
    "smoker": {"no": -0.5, "yes": 0.5},
    "ward": {"heart": 0.6, "lung": 0.3, "kidney": 0.0, "surgery": -0.9},
}

random = np.random.default_rng(0)
base_log_odds = random.normal(0, 1, CLINICS + 1)


def patients(clinics):
    """A patient for each clinic number, counted from 0."""
    table = pd.DataFrame({"clinic": [f"clinic-{number + 1:02}" for number in clinics]})
    log_odds = base_log_odds[clinics]
    for name, (mean, deviation, decimals, effect) in MEASUREMENTS.items():
        standard = random.normal(size=len(table))
        table[name] = (mean + deviation * standard).round(decimals)
        log_odds += effect * standard
    for name, effects in CATEGORIES.items():
        table[name] = random.choice(list(effects), len(table))
        log_odds += table[name].map(effects).to_numpy()
    table["cholesterol"] = table["cholesterol"].mask(random.random(len(table)) < 0.05)
    return table.assign(
        readmitted=np.where(log_odds > random.logistic(size=len(table)), "yes", "no")
    )


known = patients(np.sort(random.integers(CLINICS, size=PATIENTS)))
known.to_csv("clinics.csv", index=False, float_format="%g")
# The last new patient is from a clinic that clinics.csv does not have.
new = patients([0, 0, 1, CLINICS]).drop(columns="readmitted")
new.to_csv("new-patients.csv", index=False, float_format="%g")
print(f"Wrote {len(known):,} simulated rows to clinics.csv, and {len(new)} to new-patients.csv.")
