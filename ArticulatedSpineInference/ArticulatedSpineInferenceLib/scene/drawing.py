"""Putting an outcome into a case's nodes."""

from typing import Any

import numpy as np
import slicer
from vtkmodules.vtkCommonDataModel import vtkTable

from articulated_spine.geometry.arrays import Array
from articulated_spine.io.volumes.volume import empty_grid

from ..worker.messages import Labels, Outcome, Surface
from . import segments
from .case import Case
from .nodes import CYAN, WHITE, YELLOW, named_array, polydata_of, set_points
from .transforms import Node, flip, set_parent

UNCERTAINTY = "Uncertainty (mm)"
SACRUM_COLOUR = 0.75, 0.75, 0.72
FAINT_OPACITY, FILL_OPACITY = 0.35, 0.15
# The roles that follow a tracked vertebra.
MOVING = ("models", "cobb_lines", "pedicle_axes", "screws", "shafts")
STALE = " (stale: the segmentation was edited)"


def draw(case: Case, outcome: Outcome, scan: Node | None) -> None:
    case.set_record(outcome.record)
    case.store(summary=outcome.summary)
    for level, node in case.keep("models", outcome.surfaces).items():
        vertices, faces, normals, uncertainty = outcome.surfaces[level]
        polydata = polydata_of(flip(vertices), faces, flip(normals))
        polydata.GetPointData().AddArray(named_array(uncertainty, UNCERTAINTY))
        node.SetAndObservePolyData(polydata)
        node.GetDisplayNode().SetColor(np.divide(outcome.summary["parts"][level]["colour"], 255))
        node.GetDisplayNode().SetVisibility2D(True)
    _draw_sacrum(case, outcome.sacrum)
    _draw_segmentation(case, outcome.labels, scan)
    draw_table(case.one("table"), outcome.table)
    _draw_corrections(case)
    for name, node in list(_draw_lines(case, "cobb_lines", True, YELLOW).items())[::2]:
        node.SetNthControlPointLabel(1, name)  # at its end, clear of the level names
    draw_pedicle_axes(case)
    put_back(case)
    mark_stale(case, False)


def put_back(case: Case) -> None:
    """Every vertebra where it was fitted, whatever tracking did."""
    case.keep("motions", ())
    case.store(tracking=None)
    attach(case)
    draw_names(case)


def attach(case: Case) -> None:
    """Each mesh and line moves with its vertebra, and is faint while no data supports that."""
    parts, motions = case.summary["parts"], case.nodes("motions")
    status, placement = (case.get("tracking") or {}).get("status", {}), case.placement
    for role in MOVING:
        for key, node in case.nodes(role).items():
            level, display = _level_of(role, key), node.GetDisplayNode()
            faint = status.get(level) == "lost" or parts.get(level, {}).get("support") == "inferred"
            set_parent(node, motions.get(level, placement))
            display.SetOpacity(FAINT_OPACITY if faint else 1.0)
            if role == "models":
                display.SetSliceIntersectionThickness(1 if faint else 2)
            elif role == "cobb_lines":  # the angle is that of the fit
                display.SetPointLabelsVisibility(not motions)


def _level_of(role: str, key: str) -> str:
    """From keys such as "L2", "L2 left pedicle", "T5-T12 31" and "T5-T12 lower"."""
    return key if role == "models" else key.split()[0].split("-")[-key.endswith("lower")]


def _draw_sacrum(case: Case, surface: Surface | None) -> None:
    if surface is None:
        case.keep("sacrum", ())
        return
    node, (vertices, faces, normals, _) = case.one("sacrum"), surface
    node.SetAndObservePolyData(polydata_of(flip(vertices), faces, flip(normals)))
    node.GetDisplayNode().SetColor(SACRUM_COLOUR)
    node.GetDisplayNode().SetVisibility2D(True)


def _draw_segmentation(case: Case, labels: Labels, scan: Node | None) -> None:
    case.store(fingerprint=None)  # so that nothing here counts as the user's edit
    node = case.one("segmentation")
    with slicer.util.NodeModify(node), slicer.util.NodeModify(node.GetDisplayNode()):
        segments.clear(node)
        grid = empty_grid(labels.grid_shape, labels.layer.labels.lps_from_ijk)
        segments.set_grid(node, grid, scan)
        if labels.layer.names:
            segments.add_layer(node, labels.layer, labels.start, labels.colours)
        node.GetDisplayNode().SetOpacity2DFill(FILL_OPACITY)
        node.GetDisplayNode().SetVisibility2DOutline(False)  # the models draw the outlines
    case.store(fingerprint=segments.fingerprint(node))


def draw_table(node: Node, columns: dict[str, list[Any]]) -> None:
    table = vtkTable()
    for heading, values in columns.items():
        # As text, since a numeric column would show a withheld figure as "nan".
        numeric = all(isinstance(value, float) for value in values)
        table.AddColumn(
            named_array(np.array(values if numeric else [*map(_text, values)]), heading)
        )
    node.SetAndObserveTable(table)
    node.SetUseColumnTitleAsColumnHeader(True)
    node.SetUseFirstColumnAsRowHeader(True)
    node.SetLocked(True)


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else str(value)


def mark_stale(case: Case, stale: bool) -> None:
    case.store(stale=stale)
    if case.table is not None:
        case.table.SetName(f"{case.name} measurements{STALE * stale}")


def draw_names(case: Case, moved: dict[str, Array] | None = None) -> None:
    """A doubtful name has a question mark, and an inferred vertebra's is in brackets."""
    marks = []
    for level, part in case.summary["parts"].items():
        label = level + "?" * part["needs_review"]
        label = f"({label})" if part["support"] == "inferred" else label
        marks.append((label, moved[level] if moved else part["centre"], part["needs_review"]))
    set_points(case.one("names"), marks, WHITE)


def _draw_corrections(case: Case) -> None:
    given = case.summary["constraints"]
    marks = [(f"is {level}", point, False) for level, point in given["anchors"]]
    for label, kind in (("added", "added"), ("removed", "removed"), ("", "surface_points")):
        marks += [(label, point, False) for point in given[kind]]
    marks += [("hip", point, False) for point in case.summary["hips"]]
    for node in case.keep("corrections", ["corrections"] if marks else []).values():
        set_points(node, marks, CYAN, glyph=2.0)
        node.GetDisplayNode().SetPointLabelsVisibility(False)


def draw_pedicle_axes(case: Case) -> None:
    """Only on request: dozens of markups slow every view."""
    _draw_lines(case, "pedicle_axes", case.get("show_pedicle_axes", False), CYAN)
    attach(case)


def _draw_lines(case: Case, role: str, shown: bool, colour: tuple[float, ...]) -> dict[str, Node]:
    lines = case.summary[role] if shown else {}
    nodes = case.keep(role, lines)
    for name, node in nodes.items():
        set_points(node, [("", end, False) for end in lines[name]], colour)
        node.GetMeasurement("length").SetEnabled(False)
        node.GetDisplayNode().SetPropertiesLabelVisibility(False)
        node.GetDisplayNode().SetLineThickness(0.5)
    return nodes


def set_visible(case: Case, visible: bool) -> None:
    """While vertebrae are tracked, what cannot move with them stays hidden."""
    moving = [it for role in (*MOVING, "names", "slice_names") for it in case.nodes(role).values()]
    tracked = bool(case.nodes("motions"))
    for node in case:
        if node.IsA("vtkMRMLDisplayableNode") and not node.IsA("vtkMRMLTransformNode"):
            node.SetDisplayVisibility(visible and (not tracked or node in moving))
