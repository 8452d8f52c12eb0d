"""Putting estimated areas in place of pixel counts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from forage.classes import GROUND
from forage.ecology.cover_classes import CoverScale
from forage.ecology.design import map_digest
from forage.ecology.estimating import Estimate
from forage.ecology.study import Findings, Study
from forage.ecology.tables import ADJUSTED, tidy
from forage.errors import SheetError
from forage.mapping import SpeciesMap


def match_estimates(estimates: Sequence[Estimate], maps: Sequence[SpeciesMap]) -> dict[SpeciesMap, Estimate]:
    """The map whose very pixels each estimate was sampled from."""
    by_digest = {map_digest(each): each for each in maps} if estimates else {}
    matched: dict[SpeciesMap, Estimate] = {}
    for estimate in estimates:
        name, found = estimate.design.map_name, by_digest.get(estimate.design.map_sha256)
        if found is None:
            raise SheetError(
                f"The check points of {name} were drawn from none of these maps. If it has been mapped again "
                "since, it needs a new sample."
            )
        if matched.setdefault(found, estimate) is not estimate:
            raise SheetError(f"{found.path} has two estimates. Give one.")
    return matched


def tidy_adjusted(study: Study, whole_map: Findings, estimate: Estimate, scale: CoverScale) -> pd.DataFrame:
    """A whole map's table from its estimate. A species is detected if any check point was of it."""
    area, low, high = np.full((3, len(study.species)), np.nan)
    for code, name in list(enumerate(estimate.design.classes))[GROUND + 1 :]:
        interval, column = estimate.area(code), study.column_of(name)
        if area[column] > 0:
            raise SheetError(
                f"--species joins {name} to another class of {estimate.design.map_name}, but its estimate "
                "keeps them apart. Estimate it again with the same --species."
            )
        area[column], low[column], high[column] = interval.value, interval.low, interval.high
    # False alarms are among the errors that the estimate has taken off.
    table = tidy(study, replace(whole_map, area=area[None], false_alarms=0 * area[None]), scale)
    return table.assign(
        basis=np.where(np.isnan(area), table["basis"], ADJUSTED),
        false_alarm_m2=np.nan,
        mapped_m2=whole_map.area[0],
        low_m2=low,
        high_m2=high,
    )
