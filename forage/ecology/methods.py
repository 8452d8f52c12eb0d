"""`methods.md`: what one study did, from its own maps, models and settings. It says only what applies."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

import forage
from forage.classes import RULES
from forage.ecology.abundance import Census
from forage.ecology.habitats import Upscaling
from forage.ecology.rewards import FROM_COUNTS, FROM_SHEET, Traits
from forage.ecology.tidy import Tabulator, model_names
from forage.errors import ModelError
from forage.estimation.estimate import COCHRAN
from forage.mapping.species_map import UNFAMILIAR_WARNING_SHARE, SpeciesMap
from forage.models.model import load_model
from forage.results import format_number
from forage.study import CONFIDENT, Study, is_doubtful

_REFERENCES = {
    "Cochran 1977": COCHRAN,
    "Daubenmire 1959": "Daubenmire, R. (1959). A canopy-coverage method of vegetational analysis. Northwest "
    "Science, 33, 43-64.",
    "Fay and Feuer 1997": "Fay, M. P. and Feuer, E. J. (1997). Confidence intervals for directly "
    "standardized rates: a method based on the gamma distribution. Statistics in Medicine, 16, 791-801.",
    "Zou and Donner 2008": "Zou, G. Y. and Donner, A. (2008). Construction of confidence limits about effect "
    "measures: a general approach. Statistics in Medicine, 27, 1693-1702.",
}
_KINDS = {
    "windows": "describes overlapping windows of the image by colour and texture, classifies them "
    "with small neural networks (first flower against ground, then the species), and refines the result to "
    "single pixels.",
    "deep": "is a convolutional network, fine-tuned on the labels from pretrained weights ({backbone}).",
}
_FOLD_UNITS = {
    "group": "groups of pictures",
    "series": "series of similarly named pictures",
    "picture": "pictures",
    "block": "spatial blocks",
}
_MOST_LISTED = 12


def methods_text(
    tabulator: Tabulator, census: Census, settings: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]
) -> str:
    """Markdown, with what forage can't know in square brackets."""
    study = census.study
    checks = [estimate.methods() for estimate in census.estimates]
    unchecked = "No checks were made of the maps, so the figures include their errors."
    sections = {
        "Imagery": [" ".join(_imagery(study))],
        "Mapping": [text for maps in _by_model(study.maps) for text in _model(maps)],
        "Summaries": [" ".join(_summaries(tabulator, settings, tables)), " ".join(_doubt(study))],
        "Map errors": [*(text for text, _ in checks), " ".join(_adjusted(tables))] if checks else [unchecked],
        "Scaling up": [" ".join(_scaling(census))] if isinstance(census, Upscaling) else [],
        "Flowers and rewards": [" ".join(_rewards(tabulator.traits))] if tabulator.traits else [],
        "Dates": [" ".join(_dates(study, settings, tables))],
    }
    body = "".join(
        f"## {title}\n\n" + "".join(f"{text}\n\n" for text in texts if text)
        for title, texts in sections.items()
        if any(texts)
    )
    cited = {reference for key, reference in _REFERENCES.items() if key in body}
    references = sorted(cited.union(*(its_references for _, its_references in checks)))
    if references:
        body += "## References\n\n" + "".join(f"- {reference}\n" for reference in references)
    return (
        f"# Methods\n\n*Written by forage {forage.__version__}. Fill in what is in square brackets, and "
        f"edit a copy: the next summary replaces this file.*\n\n{body}"
    )


def _imagery(study: Study) -> Iterator[str]:
    maps = study.maps
    sites = list(dict.fromkeys(each.site for each in maps if each.site))
    dates = sorted({each.date for each in maps if each.date})
    yield (
        f"We analysed {_some(len(maps), 'image')} [drone, camera, height, light and any mosaicking software]."
    )
    if sites:
        yield f"{'The site was' if len(sites) == 1 else 'The sites were'} {_listed(sites)}."
    if dates:
        yield f"{'The date was' if len(dates) == 1 else 'The dates were'} {_listed(dates)}."
    if sizes := sorted({f"{100 * each.grid.gsd_m:.3g}" for each in maps if each.grid.gsd_m}, key=float):
        yield f"Pixels were {' to '.join(dict.fromkeys([sizes[0], sizes[-1]]))} cm across."
    if photos := sum(each.grid.is_approximate for each in maps):
        yield (
            f"Positions of the {_some(photos, 'single photo')} came from the camera, and are good only to "
            "metres."
        )


def _by_model(maps: Sequence[SpeciesMap]) -> list[list[SpeciesMap]]:
    digests = dict.fromkeys(each.model_digest for each in maps)
    return [[each for each in maps if each.model_digest == digest] for digest in digests]


def _model_record(species_map: SpeciesMap) -> dict[str, Any]:
    """From the map's summary or, for a map of forage 0.1, from the model if it is still the same."""
    if "model_record" in species_map.summary or "MODEL" not in species_map.tags:
        return species_map.summary.get("model_record", {})
    try:
        model = load_model(species_map.tags["MODEL"])
    except ModelError:
        return {}
    return model.to_dict() if model.digest == species_map.model_digest else {}


def _model(maps: Sequence[SpeciesMap]) -> Iterator[str]:
    """A paragraph on one model, and a table of its labels and scores."""
    first = maps[0]
    name = model_names([first])
    record = next(filter(None, map(_model_record, maps)), {})
    versions = sorted({each.tags["FORAGE_VERSION"] for each in maps if "FORAGE_VERSION" in each.tags})
    how = (
        f'with forage {_listed(versions)} and the model "{_text(name)}"'
        if name and versions
        else "by [method]"
    )
    sentences = [f"We mapped {_listed(first.classes[1:])} in {_some(len(maps), 'image')} {how}."]
    if record.get("kind") in _KINDS:
        backbone = (record.get("fine_tuning") or {}).get("backbone", "[backbone]")
        sentences.append("The model " + _KINDS[record["kind"]].format(backbone=backbone))
    if first.counted:
        sentences.append(
            f"It also counted the blooms of {_listed(first.counted)}, a bloom being what was marked once in "
            "the labels [a flower, a head or a plant]."
        )
    if first.rule in RULES:
        sentences.append(f'The labels followed this rule: "{RULES[first.rule]}"')
    if not record.get("labelled"):
        yield " ".join([*sentences, "[Its labels and scores were not kept with the maps. Add them here.]"])
        return
    sentences.append("It was trained on the labels in the table [who drew them, and with what].")
    validation = record["validation"] or {}
    if validation:
        folds = len(validation["fold_mean_iou"])
        scheme = f"{folds}-fold cross-validation" if folds > 1 else "one held-out fold"
        sentences.append(
            f"The scores are from {scheme}, in which "
            f"{_FOLD_UNITS.get(validation['split'], 'parts of the labels')} were held out whole. Precision "
            "is the share of what was mapped that was right, recall the share of what was labelled that "
            "was found, and IoU (intersection over union) the area both mapped and labelled over the area "
            "that was either. They describe the labelled images, not every flight."
        )
    else:
        sentences.append("There were too few labels to hold any out, so it has no scores.")
    if marked := [count["name"] for count in record["labelled"] if count.get("diameter_px")]:
        sentences.append(
            f"The extents of {_listed(marked)} were learned from points or boxes, so have no pixel scores."
        )
    yield " ".join(sentences)
    yield _labels_table(record["labelled"], validation, marked)


def _labels_table(
    labelled: Sequence[Mapping[str, Any]], validation: Mapping[str, Any], marked: Sequence[str]
) -> str:
    scores = {score["name"]: score for score in validation.get("species", ()) if score["name"] not in marked}
    counts = validation.get("counts") or {}
    rows = []
    for count in labelled:
        name = count["name"]
        row = {
            "class": _text(name),
            "pictures": count["pictures"],
            "plants or marks": count["plants"],
            "pixels": count["pixels"],
        }
        row |= {
            heading: scores.get(name, {}).get(heading.lower()) for heading in ("precision", "recall", "IoU")
        }
        row |= {f"count {key}": counts.get(name, {}).get(key) for key in ("precision", "recall")}
        rows.append(row)
    headings = [heading for heading in rows[0] if any(row[heading] is not None for row in rows)]

    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.2f}"
        return f"{value:,}" if isinstance(value, int) else str(value or "")

    lines = [
        headings,
        ["---" for _ in headings],
        *([cell(row[heading]) for heading in headings] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _summaries(
    tabulator: Tabulator, settings: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]
) -> Iterator[str]:
    study, scale = tabulator.study, tabulator.scale
    yield "Cover is the share of a place's imaged area that a species occupies."
    if study.counted.any():
        yield "A bloom was counted in the places that held its centre."
    if "zones" in tables:
        yield f"We summed the maps within {_some(tables['zones']['feature'].nunique(), 'zone')}."
    if "groups" in tables:
        groups = _listed(tables["groups"]["group"].unique())
        yield f"The zones were pooled by {_text(settings['group_field'])} ({groups})."
    if settings["grid_m"]:
        yield f"We summed the maps in square cells of {settings['grid_m']:g} m."
    if "hives" in tables:
        yield (
            f"We summed the maps in rings out to {_listed(map('{:g}'.format, settings['radius_m']))} m from "
            f"{_some(tables['hives']['hive'].nunique(), 'hive')}, and within the last radius with the weight "
            f"exp(-distance / {settings['alpha_m']:g} m)."
        )
    if "hives" in tables and "habitats" not in tables:
        yield "These totals are of the imaged area only."
    has_places = tables.keys() & {"zones", "hives", "grid", "habitats"}
    if has_places and any(
        len(study.samples(survey)) < len(survey) for survey in study.surveys(by_site=False)
    ):
        yield "Where images of one day overlapped, the overlap was counted once."
    source = " (after Daubenmire 1959)" if scale.is_daubenmire else ""
    limits = _listed(f"{percent:g}" for percent in (*scale.breaks_percent, 100))
    yield f"Cover classes had upper limits of {limits}%{source}."
    if tables["maps"]["detected"].notna().any():
        yield (
            f"A mapped species was called detected in a place if its probability reached {CONFIDENT} there "
            "or, where its figure was adjusted, if the interval lay above zero."
        )


def _doubt(study: Study) -> Iterator[str]:
    shares = [100 * each.unfamiliar_share for each in study.maps if each.unfamiliar_share is not None]
    if shares:
        yield f"The largest share of an image found to be unlike the training data was {max(shares):.1f}%."
    if doubtful := [study.names[each.path] for each in study.maps if is_doubtful([each])]:
        yield (
            f"Images and places with over {UNFAMILIAR_WARNING_SHARE:.0%} of such imagery were marked "
            "doubtful, and left out of peaks, gaps and changes unless checks adjusted them. The doubtful "
            f"{'image was' if len(doubtful) == 1 else 'images were'} {_listed(doubtful)}."
        )


def _adjusted(tables: Mapping[str, pd.DataFrame]) -> Iterator[str]:
    adjusted = set()
    for measure, column in (("area", "basis"), ("count", "count_basis")):
        bases = {
            name: table[column] for name, table in tables.items() if column in table and name != "change"
        }
        names = [
            name for name, basis in bases.items() if basis.isin(["adjusted", "scaled and adjusted"]).any()
        ]
        adjusted.update(names)
        if names:
            yield f"There are adjusted {measure}s in the tables of {_listed(names)}."
        elif bases:
            yield f"No {measure} in the tables was adjusted."
    yield "Figures whose basis is given as unadjusted are as mapped, and include the maps' errors."
    if "groups" in adjusted:
        yield "The interval of a group is for its own zones, and leaves out the variation between replicates."


def _scaling(census: Upscaling) -> Iterator[str]:
    yield "The images were treated as a random sample within each habitat [how their places were chosen]."
    yield "Images that overlapped were one sample."
    for date, counts in census.sample_counts().items():
        by_habitat = (f"{name} {count}" for name, count in zip(census.names, counts, strict=True))
        yield f"The numbers of samples on {date} were: {', '.join(map(_text, by_habitat))}."
    yield (
        "A habitat's density was its total over its imaged area (a ratio estimator, Cochran 1977), and was "
        "applied to the part of the habitat that was not imaged. A habitat without samples was left out as "
        "unknown. Variances within and between a habitat's polygons came from a one-way random-effects "
        "model. The 95% intervals are gamma intervals (after Fay and Feuer 1997), widened by Student's t, "
        "and combined over habitats in quadrature (Zou and Donner 2008)."
    )
    if census.estimates:
        yield (
            "Scaled figures marked adjusted were multiplied by the day's ratio of adjusted to mapped totals."
        )
    else:
        yield "They cover the choice of places, and not the maps' errors."


def _rewards(traits: Traits) -> Iterator[str]:
    table = traits.table
    rates = list(zip(table.index, *traits.rates.values(), strict=True))
    for per_bloom, base in ((True, "the count of blooms"), (False, "the area")):
        names = [
            name
            for name, *own in rates
            if any(r.per_bloom == per_bloom and not np.isnan(r.value) for r in own)
        ]
        if names:
            yield f"For {_listed(names)}, flowers or rewards were calculated from {base}."
    for name, row in table[table["source"] == FROM_COUNTS].iterrows():
        per, unit = (
            ("bloom", "mapped bloom") if traits.counted[table.index.get_loc(name)] else ("m2", "mapped m²")
        )
        ratio, margin = row[f"{traits.calibrated}s_per_{per}"], row[f"margin_per_{per}"]
        interval = f" ± {format_number(margin)} (95%, Student's t)" if pd.notna(margin) else ""
        what = f"{traits.calibrated}s".replace("_", " ")
        yield (
            f"From {_some(int(row['counts']), 'field count')}, {_text(str(name))} had "
            f"{format_number(ratio)}{interval} {what} per {unit} (a ratio estimator, Cochran 1977)."
        )
    if (table["source"] == FROM_SHEET).any() or len(traits.rates) > 1:
        yield "Values from the sheet of traits [their sources] were taken as exact."


def _dates(study: Study, settings: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> Iterator[str]:
    shared = "habitats sampled" if "habitats" in tables else "area imaged"
    if len(tables.get("supply", ())):
        yield (
            f"Flights were grouped into seasons ({_listed(tables['season']['season'].unique())}), and "
            f"measured on the {shared} on all of a site's dates. Supply is the sum over species. Unadjusted "
            "areas in it were lessened by the model's held-out false-alarm rate, where it had one, but not "
            "below the area mapped with confidence. A gap is a run of flights with at most "
            f"{settings['gap_percent']:g}% of the season's peak supply."
        )
    if "change" not in tables:
        return
    yield f"Each change between two dates was measured on the {shared} on both."
    if tables["change"]["low"].notna().any():
        yield (
            "Its 95% interval, where it has one, combines those of the two dates as independent (Zou and "
            "Donner 2008), with no allowance for the number of comparisons."
        )
    else:
        yield "No change has an interval."
    if len(_by_model(study.maps)) > 1:
        yield (
            "Unadjusted maps of different models were compared only where the sheet of flights chose the "
            "models."
        )


def _some(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _listed(items: Iterable[str]) -> str:
    *others, last = texts = list(map(_text, items))
    if len(texts) > _MOST_LISTED:
        return f"{texts[0]}, {last} and {len(texts) - 2} others"
    return f"{', '.join(others)} and {last}" if others else last


def _text(text: str) -> str:
    """A user's text, so that Markdown shows it as it is."""
    return re.sub(r"[\\`*\[\]<>|$~]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))
