"""The top of a report: what to check, then the curves, fractures, slips and bone density."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote
from xml.etree.ElementTree import Element

from ...spine.measure.curves import LEAST_CURVE_DEG, Curve
from ...spine.measure.measurements import NO_COBB, SPINE, Measurements
from ...spine.measure.values import MeasurementSet, heading
from ..value import ResultValue
from .page import Content, definitions, joined, section, small, tag
from .values import MARKS, SLIP_MM, is_abnormal, shown

SPREAD = "An angle's SD is the standard deviation that the surface's uncertainty gives it."
LYING = "Angles measured lying down, as in a CT scanner, are smaller than those measured standing."


def anchor(level: str) -> str:
    return f"level-{quote(level, safe='').replace('%', '_')}"


def link(result: ResultValue, level: str, text: str = "") -> Content:
    """To the pictures of a vertebra, if it has any."""
    return tag("a", text or level, href=f"#{anchor(level)}") if level in result else text or level


def findings(result: ResultValue) -> Element:
    """Those that ask for a review, then the other doubts, then what reading the input assumed."""
    urgent, others = list[Element](), list[Element]()
    for finding in result.findings:
        reason = finding.reason and f"{finding.reason[0].upper()}{finding.reason[1:]}."
        if text := finding.message or reason * finding.needs_review:
            item = tag("li", *_linked(result, text, finding.levels))
            (urgent if finding.needs_review else others).append(item)
    for part in result:
        if part.needs_review and not any(finding.needs_review for finding in part.findings):
            remark = result.remark(part).removeprefix("review: ")
            urgent.append(tag("li", link(result, part.level), f": {remark}."))
    said = {finding.message for finding in result.findings}
    notes = (*result.warnings, *(result.measurements.notes if result.measurements else ()))
    others += [tag("li", text) for text in notes if text not in said]
    verdict = tag("p", "No check calls for a review.")
    if result.needs_review:
        lead = tag("strong", "This result needs review.")
        verdict = tag("div", lead, tag("ul", *urgent), class_="banner review")
    return section("Findings", verdict, tag("ul", *others) if others else None)


def _linked(result: ResultValue, text: str, levels: Sequence[str]) -> list[Content]:
    """A finding's words, with a link to each of its levels."""
    words = re.split(r"(\w+)", text)
    content = [link(result, word) if word in levels else word for word in words]
    rest = joined(link(result, level) for level in levels if level not in words)
    return [*content, " See ", *rest, "."] if rest else content


def summary(result: ResultValue, measured: Measurements) -> Element:
    straight = f"None of {LEAST_CURVE_DEG:.0f}\u00b0 or more is in view."
    angles = [
        f"{heading(name).partition(' (')[0]} {value:z.0f}\u00b0"
        + _spread(measured.spine.uncertainty.get(name))
        for name in SPINE
        if (value := measured.spine.values.get(name)) is not None
    ]
    curves: list[Content] = [_curve(result, curve) for curve in measured.curves]
    vague = [note for note in measured.notes if note.startswith(NO_COBB)]
    entries: dict[str, list[Content]] = {
        "Coronal curves": [*curves, *vague] or [straight],
        "Fractures": _fractures(result, measured),
        "Slips": _slips(result, measured),
        "Bone density": _density(result, measured),
        "Sagittal profile": ["; ".join(angles) + "." if angles else "No angle can be given."],
    }
    return section("Summary", definitions(entries), small(f"{MARKS} {SPREAD} {LYING}"))


def _spread(deviation: float | None) -> str:
    return f" (SD {deviation:.1f}\u00b0)" if deviation else ""


def _curve(result: ResultValue, curve: Curve) -> Element:
    side = f", convex to the {curve.convex}" if curve.convex else ""
    plane = f" in a plane turned {curve.greatest_plane_deg:z.0f}\u00b0" if curve.convex else ""
    return tag(
        "div",
        *joined((link(result, end) for end in (curve.upper, curve.lower)), " to "),
        " (given)" * curve.fixed_ends + ": Cobb angle " + "at least " * curve.lower_bound,
        shown("cobb_deg", curve.cobb_deg, unit="\u00b0"),
        _spread(curve.cobb_sd_deg),
        f"{side}, apex {curve.apex}. Greatest {curve.greatest_deg:.0f}\u00b0{plane}.",
        " It reaches the edge of the scan." * curve.lower_bound,
    )


def _fractures(result: ResultValue, measured: Measurements) -> list[Content]:
    found = [
        tag(
            "div",
            link(result, level),
            ": ",
            tag("mark", f"Genant grade {own['genant_grade']}"),
            f", {own['genant_type']}, {own['height_loss_percent']:.0f}% of its height lost.",
        )
        for level, measures in measured.vertebrae.items()
        if (own := measures.values).get("genant_grade")
    ]
    return _or_none(result, found, measured.vertebrae, "genant_grade", "None")


def _slips(result: ResultValue, measured: Measurements) -> list[Content]:
    found = []
    for disc, measures in measured.discs.items():
        if is_abnormal("slip_mm", slip := measures.values.get("slip_mm", 0)):
            size = tag("mark", f"{abs(slip):.1f} mm {'forward' if slip > 0 else 'backward'}")
            share = f" ({abs(measures.values['slip_percent']):.0f}%)."
            found.append(tag("div", link(result, disc.split("-")[0], disc), ": ", size, share))
    return _or_none(result, found, measured.discs, "slip_mm", f"None of {SLIP_MM} mm or more")


def _or_none(
    result: ResultValue,
    found: Iterable[Element],
    entries: dict[str, MeasurementSet],
    name: str,
    none: str,
) -> list[Content]:
    """Silence about a level that was not measured must not read as a normal finding."""
    lacking = [place for place, measures in entries.items() if name not in measures.values]
    if len(lacking) == len(entries):
        reasons = [measures.withheld[name] for measures in entries.values()]
        return [f"Not measured: {max(reasons, key=reasons.count, default='no disc was fitted')}."]
    links = joined(link(result, place.split("-")[0], place) for place in lacking)
    content: list[Content] = [*found] or [
        f"{none} among the {len(entries) - len(lacking)} measured."
    ]
    return [*content, " Not measured: ", *links, "."] if lacking else content


def _density(result: ResultValue, measured: Measurements) -> list[Content]:
    name, first = "trabecular_hu", measured.vertebrae.get("L1")
    if first and name in first.values:
        value = shown(name, first.values[name], "L1", " HU")
        return [link(result, "L1"), " trabecular bone: ", value, f"{_settings(measured)}."]
    return [f"Not measured at L1: {first.withheld[name] if first else 'it was not fitted'}."]


def _settings(measured: Measurements) -> str:
    scan = measured.scan
    stated = (
        scan["tube_voltage_kv"] and f"{scan['tube_voltage_kv']:g} kV",
        scan["kernel"] and f"kernel {scan['kernel']}",
        scan["slice_thickness_mm"] and f"{scan['slice_thickness_mm']:g} mm slices",
        scan["contrast"] and "with contrast, which raises it",
    )
    return f" ({', '.join(filter(None, stated))})" * any(stated)
