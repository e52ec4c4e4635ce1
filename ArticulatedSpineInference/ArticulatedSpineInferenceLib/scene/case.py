"""One result in the scene. All its state is in nodes, so it is saved and reopened with them."""

from __future__ import annotations

import base64
import json
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from articulated_spine.errors import InputError
from articulated_spine.geometry.arrays import Array

from ..worker.messages import Json
from . import segments
from .nodes import add_node, discard, file_key, referenced, unique_name
from .transforms import Node, between, flip, set_parent

FORMAT = 1  # rises only when an older release would misread a scene
MARK, KEY = "ArticulatedSpine.Format", "ArticulatedSpine.Key"  # node attributes
INPUT = "input"

# The nodes that a case owns, by role. Within a role, each has a key, such as its level.
CLASSES = {
    "models": "vtkMRMLModelNode",
    "sacrum": "vtkMRMLModelNode",
    "segmentation": "vtkMRMLSegmentationNode",
    "names": "vtkMRMLMarkupsFiducialNode",
    "slice_names": "vtkMRMLMarkupsFiducialNode",
    "corrections": "vtkMRMLMarkupsFiducialNode",
    "cobb_lines": "vtkMRMLMarkupsLineNode",
    "pedicle_axes": "vtkMRMLMarkupsLineNode",
    "screws": "vtkMRMLMarkupsLineNode",
    "shafts": "vtkMRMLModelNode",
    "changes": "vtkMRMLTableNode",
    "table": "vtkMRMLTableNode",
    "scale": "vtkMRMLColorTableNode",
    "motions": "vtkMRMLLinearTransformNode",
    "record": "vtkMRMLTextNode",
    "placement": "vtkMRMLLinearTransformNode",
}
# The last record, by its node's time of change, which VTK gives no other object. A correction
# would otherwise decode megabytes.
_latest: dict[int, bytes] = {}


@dataclass(frozen=True)
class Case:
    """Iterating gives every node of the result."""

    node: Node  # a scripted module node, which refers to the others

    @staticmethod
    def create(name: str, source: Node | None, parent: Node | None, placement: Array) -> Case:
        """An empty case, whose frame is `placement` under the transform node `parent`."""
        hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
        case = Case(add_node("vtkMRMLScriptedModuleNode", unique_name(name)))
        case.node.SetAttribute(MARK, str(FORMAT))
        case.node.SetNodeReferenceID(INPUT, source.GetID() if source else None)
        case.store(key=uuid.uuid4().hex, history=[])
        folder = hierarchy.CreateFolderItem(hierarchy.GetSceneItemID(), case.name)
        hierarchy.SetItemAttribute(folder, KEY, case.key)
        case.placement.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(placement))
        set_parent(case.placement, parent)
        return case

    @staticmethod
    def all() -> list[Case]:
        """Those of a newer release are left alone; their nodes can still be looked at."""
        nodes = slicer.util.getNodesByClass("vtkMRMLScriptedModuleNode")
        return [Case(node) for node in nodes if 0 < int(node.GetAttribute(MARK) or 0) <= FORMAT]

    def get(self, name: str, default: Any = None) -> Any:
        text = self.node.GetParameter(name)
        return json.loads(text) if text else default

    def store(self, **values: Any) -> None:
        with slicer.util.NodeModify(self.node):
            for name, value in values.items():
                self.node.SetParameter(name, json.dumps(value))

    def nodes(self, role: str) -> dict[str, Node]:
        return {node.GetAttribute(KEY) or "": node for node in referenced(self.node, role)}

    def find(self, role: str) -> Node | None:
        """The one node of a role, unless the user deleted it."""
        return self.nodes(role).get(role)

    def keep(self, role: str, keys: Iterable[str]) -> dict[str, Node]:
        """Exactly these nodes of a role: those that exist are reused, and the others removed."""
        old = self.nodes(role)
        nodes = {key: old.pop(key, None) or self._add(role, key) for key in keys}
        for node in old.values():
            discard(node)
        return nodes

    def one(self, role: str) -> Node:
        return self.keep(role, [role])[role]

    def _add(self, role: str, key: str) -> Node:
        hidden = role == "slice_names"  # remade from the names whenever a slice moves
        node = add_node(CLASSES[role], self._title(role, key))
        node.SetAttribute(KEY, key)
        self.node.AddNodeReferenceID(role, node.GetID())
        node.SetHideFromEditors(hidden)
        if not hidden:
            slicer.mrmlScene.GetSubjectHierarchyNode().CreateItem(self.folder, node)
        if role != "placement" and node.IsA("vtkMRMLTransformableNode"):
            set_parent(node, self.placement)
        return node

    def _title(self, role: str, key: str) -> str:
        return f"{self.name} {key}" + {"motions": " motion", "shafts": " shaft"}.get(role, "")

    def __iter__(self) -> Iterator[Node]:
        return (node for role in CLASSES for node in self.nodes(role).values())

    @property
    def name(self) -> str:
        return self.node.GetName()

    @property
    def key(self) -> str:
        return self.get("key")

    @property
    def present(self) -> bool:
        return bool(slicer.mrmlScene.IsNodePresent(self.node))

    @property
    def folder(self) -> int:
        """The subject hierarchy's item; the scene's own if the user removed the folder."""
        hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
        items: list[int] = []
        hierarchy.GetItemChildren(hierarchy.GetSceneItemID(), items, True)
        key = self.key
        ours = (item for item in items if hierarchy.GetItemAttribute(item, KEY) == key)
        return next(ours, hierarchy.GetSceneItemID())

    @property
    def input(self) -> Node | None:
        return self.node.GetNodeReference(INPUT)

    @property
    def placement(self) -> Node:
        return self.one("placement")

    @property
    def models(self) -> dict[str, Node]:
        """By level, head to foot."""
        nodes = self.nodes("models")
        return {level: nodes[level] for level in self.summary["parts"] if level in nodes}

    @property
    def segmentation(self) -> Node | None:
        return self.find("segmentation")

    @property
    def names(self) -> Node | None:
        return self.find("names")

    @property
    def table(self) -> Node | None:
        return self.find("table")

    @property
    def summary(self) -> Json:
        return self.get("summary")

    @property
    def record(self) -> bytes:
        node = self.find("record")
        if node is not None and (record := _latest.get(node.GetMTime())):
            return record
        if node is None or not node.GetText():
            raise InputError(f"The node '{self.name} record' was deleted or not saved. Fit again.")
        return base64.b64decode(node.GetText())

    def set_record(self, record: bytes) -> None:
        node = self.one("record")
        node.SetForceCreateStorageNode(node.CreateStorageNodeAlways)
        node.SetText(base64.b64encode(record).decode("ascii"))
        _latest.clear()
        _latest[node.GetMTime()] = record

    @property
    def edited(self) -> bool:
        """Whether the segmentation is no longer the fit's."""
        node, fitted = self.segmentation, self.get("fingerprint")
        return bool(node is not None and fitted and segments.fingerprint(node) != fitted)

    def release_edits(self) -> Node | None:
        """Hand an edited segmentation over to the user, so that no refit touches it."""
        if not self.edited:
            return None
        node = self.one("segmentation")
        self.store(fingerprint=None)
        self.node.RemoveNodeReferenceIDs("segmentation")
        node.RemoveAttribute(KEY)
        node.SetName(unique_name(f"{self.name} edited"))
        node.SetDisplayVisibility(False)
        return node

    def write_segmentation(self, path: Path) -> None:
        storage = slicer.vtkMRMLSegmentationStorageNode()
        storage.SetFileName(str(path))
        if not storage.WriteData(self.segmentation):
            raise InputError(f"{path} could not be written. Free some space, and save again.")

    def to_fit(self, point_ras: Any) -> tuple[float, float, float]:
        """A point of the world, in the fit's frame and LPS."""
        if np.shape(point_ras) != (3,) or not np.isfinite(point_ras).all():
            raise InputError("Give a point as three numbers: R, A and S in millimetres.")
        if self.nodes("motions"):
            raise InputError("Tracking has moved the vertebrae. Put them back, then point again.")
        x, y, z = flip(between(None, self.placement).TransformPoint(tuple(point_ras))).tolist()
        return x, y, z

    def remove(self) -> None:
        """An edited segmentation stays in the scene, where it was."""
        hierarchy, folder = slicer.mrmlScene.GetSubjectHierarchyNode(), self.folder
        if (edited := self.release_edits()) is not None:
            parent = self.placement.GetParentTransformNode()
            set_parent(self.placement, None)
            edited.HardenTransform()
            set_parent(edited, parent)
        for node in [*self, self.node]:
            discard(node)
        if folder != hierarchy.GetSceneItemID() and not hierarchy.GetNumberOfItemChildren(folder):
            hierarchy.RemoveItem(folder)


def separate_names() -> None:
    """Imported scenes may bring results of one name, which would be saved over each other."""
    seen: set[str] = set()

    def taken(node: Node) -> bool:
        return file_key(node.GetName()) in seen

    for case in Case.all():
        if taken(case.node):
            case.node.SetName(unique_name(case.name))
            hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
            if case.folder != hierarchy.GetSceneItemID():
                hierarchy.SetItemName(case.folder, case.name)
        seen.add(file_key(case.name))
        for role in CLASSES:
            for key, node in case.nodes(role).items():
                if taken(node):
                    node.SetName(unique_name(case._title(role, key)))
                seen.add(file_key(node.GetName()))
