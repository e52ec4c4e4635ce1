import numpy as np
import pytest

from articulated_spine.geometry import untangle as untangling
from articulated_spine.geometry.crossings import crossing_faces
from articulated_spine.geometry.mesh import join
from articulated_spine.geometry.polydata import signed_distance
from articulated_spine.geometry.untangle import untangle
from toy_objects import sphere


def ball(radii, centre=(0, 0, 0), count=1500):
    return sphere(count).moved(sphere(count).vertices * radii + centre)


def dented(depth):
    """A thin disc whose upper face is pushed toward, or through, its lower one."""
    disc = ball((15, 15, 1.5))
    x, y, z = disc.vertices.T
    return disc.moved(np.column_stack([x, y, z - depth * np.exp(-(x**2 + y**2) / 20) * (z > 0)]))


def by_brute_force(mesh):
    pairs, corners = set(), mesh.vertices[mesh.faces]
    for a, face in enumerate(mesh.faces):
        for start, end in zip(face, np.roll(face, 1), strict=True):
            others = np.flatnonzero(~np.isin(mesh.faces, [start, end]).any(1))
            p, q, r = corners[others].transpose(1, 0, 2)
            ray = np.broadcast_to(mesh.vertices[start] - mesh.vertices[end], p.shape)
            system = np.stack([ray, q - p, r - p], axis=2)
            t, u, v = np.linalg.solve(system, (mesh.vertices[start] - p)[..., None])[..., 0].T
            hit = (t > 0) & (t < 1) & (u > 0) & (v > 0) & (u + v < 1)
            pairs |= {frozenset((a, b)) for b in others[hit]}
    return pairs


@pytest.mark.parametrize("quick", [False, True])
def test_it_finds_the_crossings_that_brute_force_finds(quick):
    mesh = ball(10, count=120)
    mesh = mesh.moved(mesh.vertices + np.random.default_rng(0).normal(0, 1.8, (120, 3)))
    expected = by_brute_force(mesh)
    assert len(expected) > 20
    assert set(map(frozenset, crossing_faces(mesh, quick))) == expected


def test_it_looks_only_at_the_faces_that_moved_if_told_so():
    mesh, rng = ball(10, count=400), np.random.default_rng(1)
    mesh = mesh.moved(mesh.vertices + rng.normal(0, 1.2, (400, 3)))
    moved, every = rng.random(400) < 0.05, crossing_faces(mesh)
    expected = every[moved[mesh.faces[every]].any((1, 2))]
    assert 0 < len(expected) < len(every)
    assert np.array_equal(crossing_faces(mesh, moved=moved), expected)
    assert not len(crossing_faces(mesh, moved=moved & False))


def test_surfaces_that_come_close_do_not_cross():
    assert not len(crossing_faces(join([dented(2.9), ball(10, (0, 0, -11.6))])))
    assert len(crossing_faces(dented(3.2), quick=True))


def test_clean_meshes_are_left_exactly_as_they_are():
    meshes = [dented(2), ball(10, (0, 0, 13))]
    after, forced = untangle(meshes, [sphere(1500).vertices] * 2)
    assert not np.any(forced)
    assert np.array_equal(join(after).vertices, join(meshes).vertices)


def test_a_plate_pushed_through_itself_is_mended_there_alone():
    before = dented(4.5)
    (after,), forced = untangle([before], [sphere(1500).vertices])
    assert not np.any(forced) and not len(crossing_faces(after))
    far = np.linalg.norm(before.vertices, axis=1) > 10
    assert np.array_equal(after.vertices[far], before.vertices[far])


def test_overlapping_meshes_give_way_equally_and_no_more_than_they_must():
    meshes = [ball(10), ball(10, (17, 0, 0))]
    (left, right), forced = untangle(meshes, [sphere(1500).vertices] * 2)
    assert not np.any(forced) and not len(crossing_faces(join([left, right])))
    assert signed_distance(left, right.vertices).min() > 0
    assert left.volume == pytest.approx(right.volume, rel=0.01)
    assert left.volume > 0.96 * meshes[0].volume


@pytest.mark.parametrize(
    "meshes",
    [
        [dented(8)],
        [ball(10), ball(10, (12, 0, 0))],
        [ball((15, 6, 6), count=300), ball((6, 12, 7), count=300)],  # about one centre
        [dented(6), ball((3, 3, 9), (1, 0, 6), 200)],
    ],
)
def test_the_last_resort_frees_anything(meshes, monkeypatch):
    monkeypatch.setattr(untangling, "ROUNDS", 0)
    after, forced = untangle(meshes, [sphere(len(mesh.vertices)).vertices for mesh in meshes])
    assert len(crossing_faces(join(meshes))) and not len(crossing_faces(join(after)))
    moves = np.linalg.norm(join(after).vertices - join(meshes).vertices, axis=1)
    assert np.allclose(np.concatenate(forced), moves)
    assert all(mesh.volume > 0 for mesh in after)
