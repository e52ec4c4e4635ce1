"""The rows of cohort.csv, one a vertebra, and of patients.csv, one a case."""

from __future__ import annotations

import csv
import json
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path

from ...spine.measure.curves import SAGITTAL_SPANS
from ...spine.measure.measurements import SPINE
from ...spine.measure.values import FRACTURE
from ..folder import MEASUREMENTS, TABLE
from ..storage import Json, reading
from .cases import Outcome

CURVE = ("cobb_deg", "upper", "lower", "apex", "convex", "lower_bound")


@dataclass(frozen=True)
class Measured:
    """A case's measurements.json, and the rows of its measurements.csv."""

    document: Json = field(default_factory=dict)
    levels: list[Json] = field(default_factory=list)

    @staticmethod
    def read(folder: Path, outcome: Outcome) -> Measured:
        if not outcome.summary:
            return Measured()
        own = folder / outcome.case.name
        with reading(own), open(own / TABLE, encoding="utf-8-sig", newline="") as stream:
            measured = MEASUREMENTS in outcome.summary["files"]
            document = json.loads((own / MEASUREMENTS).read_text("utf-8")) if measured else {}
            return Measured(document, list(csv.DictReader(stream)))

    @property
    def largest_curve(self) -> Json:
        return max(self.document.get("curves", ()), key=lambda curve: curve["cobb_deg"], default={})


def level_rows(outcome: Outcome, measured: Measured) -> list[Json]:
    first = {"case": outcome.case.name, "level": None} | _status(outcome)
    if not outcome.summary:
        return [first | _origin(outcome)]
    whole: Json = {"case_needs_review": outcome.needs_review}
    if measured.document:
        whole |= {f"curve_{key}": measured.largest_curve.get(key) for key in CURVE}
        whole |= {name: measured.document.get(name) for name in (*SAGITTAL_SPANS, "planes")}
    return [first | level | whole | _origin(outcome) for level in measured.levels]


def patient_row(outcome: Outcome, measured: Measured, most_curves: int) -> Json:
    row, summary = {"case": outcome.case.name} | _status(outcome), outcome.summary
    if not summary:
        return row | _origin(outcome)
    row |= {
        "needs_review": outcome.needs_review,
        "review_reasons": " ".join(review_reasons(outcome)),
        "first_level": summary["vertebrae"][0]["level"],
        "last_level": summary["vertebrae"][-1]["level"],
        "least_confidence": round(outcome.least("confidence"), 3),
        "least_fit_quality": round(outcome.least("fit_quality"), 3),
    }
    if document := measured.document:
        curves = document["curves"]
        row |= {"curves": len(curves), "largest_cobb_deg": measured.largest_curve.get("cobb_deg")}
        for n, curve in zip_longest(range(1, most_curves + 1), curves):
            row |= {f"curve_{n}_{key}": curve and curve.get(key) for key in (*CURVE, "cobb_sd_deg")}
        row |= {name: document.get(name) for name in (*SPINE, "planes")}
        spreads = document.get("uncertainty", {})
        row |= {name.replace("_deg", "_sd_deg"): spreads.get(name) for name in SAGITTAL_SPANS}
        row |= _bone(document) | document.get("scan", {})
    return row | _origin(outcome)


def review_reasons(outcome: Outcome) -> list[str]:
    """Sentences; none if the case needs no review."""
    summary, said = outcome.summary, set()
    reasons = [f"{outcome.reason.capitalize()}."] * outcome.case.changed
    for finding in summary.get("findings", ()):
        if set(finding["doubts"]) - {"density"}:
            reasons.append(finding["message"] or f"{finding['reason'].capitalize()}.")
            said.update(finding["levels"])
    for part in summary["vertebrae"]:
        if part["needs_review"] and part["level"] not in said:
            scores = f"confidence {part['confidence']:.2f}, fit quality {part['fit_quality']:.2f}"
            reasons.append(f"{part['level']}: {scores}.")
    return reasons or summary["warnings"] * summary["needs_review"]


def _bone(document: Json) -> Json:
    """The worst fracture and L1's density; and why any figure of the row is withheld."""
    graded = [one for one in document["vertebrae"] if one.get("genant_grade") is not None]
    broken = [one for one in graded if one["genant_grade"]]
    worst: Json = max(graded, key=lambda one: one["height_loss_percent"], default={})
    l1: Json = next((one for one in document["vertebrae"] if one["level"] == "L1"), {})
    withheld = dict(document["withheld"])
    if l1.get("trabecular_hu") is None:
        reason = l1["withheld"].get("trabecular_hu") if l1 else "L1 was not fitted"
        withheld["l1_trabecular_hu"] = reason or "it was not measured"
    return {
        "graded_vertebrae": len(graded),
        "fractures": len(broken) if graded else None,
        "worst_fracture_level": worst["level"] if broken else None,
        **{f"worst_{name}": worst.get(name) for name in FRACTURE},
        "l1_trabecular_hu": l1.get("trabecular_hu"),
        "withheld": "; ".join(f"{name}: {reason}" for name, reason in withheld.items()),
    }


def _status(outcome: Outcome) -> Json:
    return {"status": outcome.status, "reason": outcome.reason}


def _origin(outcome: Outcome) -> Json:
    case, summary = outcome.case.recorded, outcome.summary
    row: Json = {"input": case.input, "series": case.series}
    if summary:
        settings = (f"{name}={v}" for name, v in summary["settings"].items() if v is not None)
        row |= {key: summary["made_by"][key] for key in ("model", "model_digest", "version")}
        row |= {"settings": " ".join(settings), "warnings": " ".join(summary["warnings"])}
    return row
