"""report.html."""

from __future__ import annotations

import re
from xml.etree.ElementTree import Element

from ...inference.state import GOOD_FIT, SURE_NAME, FittedPart
from ...spine.measure.measurements import SPINE, Measurements
from ...spine.measure.values import (
    CANAL,
    DENSITY,
    DISC,
    ENDPLATES,
    FRACTURE,
    HEIGHTS,
    ORIENTATION,
    PEDICLES,
    RATIOS,
    RELATIVE_ROTATION,
    heading,
)
from ..value import ResultValue
from . import vertebra
from .page import Content, definitions, page, row, section, small, table, tag
from .summary import anchor, findings, link, summary
from .values import Footnotes, measures_table, shown
from .views import marked, views

LEGEND = "A question mark: needs review. Brackets: placed without data. Dashed: bone not seen."
TERMS = {
    "Confidence": f"The probability that the name is right. Under {SURE_NAME} it needs review.",
    "Fit quality": "How well the surface agrees with the input, from 0 (not at all) to 1. Under "
    f"{GOOD_FIT} it needs review.",
    "Support": "Observed: seen all round. Partial: cut by the border, or seen from one side. "
    "Inferred: placed by the model, without data.",
}
PEDICLE_NOTE = (
    "The narrowest outer sizes across the axis. Positive: the axis runs forward toward the midline "
    "(transverse), and toward the feet (sagittal)."
)
# Title, measurements, and the note under the table. None has more columns than fit on a phone.
VERTEBRA_TABLES = (
    (
        "Fractures and bone density",
        (*FRACTURE, *DENSITY[::-1]),
        "Height loss is against the neighbours and the level's normal shape. Genant's grades 1, 2 "
        "and 3 start at 20%, 25% and 40%. HU is not bone mineral density, and contrast raises it.",
    ),
    (
        "Body heights",
        (*HEIGHTS, *RATIOS[:2]),
        "The ratios are the front height (wedge) and the middle one (biconcave) over the back one.",
    ),
    (
        "Orientation",
        (*ORIENTATION, RELATIVE_ROTATION),
        "Positive: the top leans to the left (coronal) or forward (sagittal); the front turns to "
        "the left (axial). Relative rotation is against the lowest bone, and alone does not change "
        "with how the patient lay.",
    ),
    (
        "Canal and size",
        (*CANAL, RATIOS[2], "volume_ml"),
        "The bony canal. The crush ratio is the back height over the neighbours'.",
    ),
    ("Left pedicle", PEDICLES[:4], PEDICLE_NOTE),
    ("Right pedicle", PEDICLES[4:], PEDICLE_NOTE),
    ("Endplates", ENDPLATES, "From rim to rim."),
)
DISC_TABLES = (
    ("Disc heights", DISC[:3], "Between the endplates."),
    (
        "Disc angles and slips",
        DISC[3:],
        "Positive: open to the front (wedge) or to the right (coronal wedge); the upper vertebra "
        "has slipped forward. Negative: the other way.",
    ),
)
_SUFFIX = re.compile(r"(\.(seg|mrk))?\.[a-z]\w{1,3}(\.gz)?$", re.IGNORECASE)


def without_suffix(name: str) -> str:
    return _SUFFIX.sub("", name)


def report(result: ResultValue) -> str:
    made_by, measured = result.provenance, result.measurements
    kind = "vertebra" if measured else "part"
    return page(
        _title(result),
        findings(result),
        summary(result, measured) if measured else None,
        views(result),
        small(LEGEND),
        _parts(result),
        _tables(result, measured) if measured else None,
        section(
            f"Each {kind}",
            small(vertebra.LEGEND) if measured else None,
            *(_card(result, part) for part in result),
        ),
        small(
            f"Made by Articulated Spine Inference {made_by['version']} with the model "
            f"{made_by['model']} ({made_by['model_digest'][:12]})."
        ),
    )


def _title(result: ResultValue) -> str:
    """A folder's name would tell more, but may be the patient's."""
    name = result.provenance.get("case") or without_suffix(result.source)
    span = " to ".join(dict.fromkeys([result.levels[0], result.levels[-1]]))
    content = f"Spine from {span}" if result.measurements else "Fitted parts"
    return f"{name}: {content[0].lower()}{content[1:]}" if name else content


def _style(*parts: FittedPart) -> str | None:
    return "review" if any(part.needs_review for part in parts) else None


def _parts(result: ResultValue) -> Element:
    rows = [
        row(
            (
                link(result, part.level),
                f"{part.confidence:.2f}",
                f"{part.fit_quality:.2f}",
                part.support,
                result.remark(part),
            ),
            _style(part),
        )
        for part in result
    ]
    terms = definitions({term: [meaning] for term, meaning in TERMS.items()})
    return section(
        "Vertebrae" if result.measurements else "Parts",
        table(("Level", *TERMS, "Remarks"), rows),
        tag("div", terms, class_="small"),
    )


def _tables(result: ResultValue, measured: Measurements) -> Element:
    footnotes, tables = Footnotes(), []
    firsts = {p.level: (link(result, p.level, marked(p)), _style(p)) for p in result}
    for disc in measured.discs:
        parts = [result[level] for level in disc.split("-") if level in result]
        firsts[disc] = (
            link(result, parts[0].level, disc + "?" * bool(_style(*parts))),
            _style(*parts),
        )
    for entries, layouts in ((measured.vertebrae, VERTEBRA_TABLES), (measured.discs, DISC_TABLES)):
        if entries:
            tables += [measures_table(*layout, entries, firsts, footnotes) for layout in layouts]
    angles = [row((heading(name), footnotes.cell(measured.spine, name, ""))) for name in SPINE]
    note = small("Kyphosis is positive if convex backward, and lordosis if convex forward.")
    profile = tag(
        "div", tag("h3", "Sagittal profile"), tag("table", *angles, class_="figures"), note
    )
    return section("Measurements", tag("div", *tables, profile, class_="grid"), footnotes.listed())


def _card(result: ResultValue, part: FittedPart) -> Element:
    facts: list[list[Content]] = [
        [f"Confidence: {part.confidence:.2f}"],
        [f"Fit quality: {part.fit_quality:.2f}"],
        [f"Support: {part.support}"],
    ]
    if remark := result.remark(part):
        facts.append([tag("strong", remark)])
    values = result.measurements.of_level(part.level).values if result.measurements else {}
    for name in (*FRACTURE, "trabecular_hu", "canal_depth_mm", "disc_slip_mm"):
        if name in values:
            facts.append([f"{heading(name)}: ", shown(name, values[name], part.level)])
    words = tag("div", tag("h3", marked(part)), *(tag("div", *fact) for fact in facts))
    style = f"card {_style(part) or ''}".strip()
    return tag("div", words, *vertebra.planes(result, part), class_=style, id=anchor(part.level))
