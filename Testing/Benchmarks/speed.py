"""Time and peak memory of every feature, through every interface. Run it on an idle machine.

    python Testing/Benchmarks/speed.py [ct] [clouds] [scaling] [batch] [others] [slicer]

$ARTICULATED_SPINE_BASELINE names nnunet_time.py, which needs PyTorch. Commands are whole
processes with every output written; each figure is the median of three runs. Unix only.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
from cloud_cases import random_motion, sample
from pydicom import dcmread
from pydicom.uid import generate_uid
from scipy import ndimage
from splits import DATA, WORK

sys.path.append(str(Path(__file__).parents[1]))
import articulated_spine as asp
import dicom_writing as dicom
from articulated_spine.evidence.sampling import corners, resampled
from articulated_spine.io.points.mesh_files import read_mesh
from articulated_spine.io.volumes.files import read_volume, write_volume
from articulated_spine.io.volumes.volume import AIR_HU, Volume
from articulated_spine.spine.levels import parse_levels
from articulated_spine.training.arm import write_arms

SCRATCH = WORK / "speed"
OUT = SCRATCH / "out"
CHEST = DATA / "labelled" / "lidc0001" / "ct.nii.gz"
TRUNK = DATA / "unlabelled" / "TCGA-DE-A4MA.nii.gz"
# Each real scan, and the slices of 1.25 mm that it is given.
SCANS = {
    "chest": (DATA / "unlabelled" / "LIDC-IDRI-0003.nii.gz", 280),
    "abdomen": (DATA / "unlabelled" / "ACRIN-FLT-Breast_001.nii.gz", 337),
    "trunk": (TRUNK, 538),
}
NOISE_HU = 15
# Peak memory is read by a small go-between, since a child starts with its parent's peak.
TIMER = """import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss / 2**20)
sys.exit(bool(status))"""


def command(*words, runs=3, before=()):
    """Median seconds and GB of a whole process."""
    line = [*before, sys.executable, "-m", "articulated_spine", *map(str, words)]
    figures = []
    for _ in range(runs):
        shutil.rmtree(OUT, ignore_errors=True)
        done = subprocess.run([sys.executable, "-c", TIMER, *line], capture_output=True, text=True)
        assert not done.returncode, done.stderr
        figures.append([float(word) for word in done.stdout.split()])
    return np.median(figures, axis=0)


@cache
def baseline(scan):
    """The quicker of the alternative's two modes, in seconds."""
    labels = SCRATCH / "labels.nii.gz"
    write_volume(asp.fit(scan).labels, labels)
    line = [sys.executable, os.environ["ARTICULATED_SPINE_BASELINE"], scan, labels]
    runs = [json.loads(subprocess.check_output(line)) for _ in range(3)]
    return min(np.median([run[mode] for run in runs]) for mode in ("subset_s", "fast_s"))


def stages(source):
    """Seconds of a fit in this process, and of each of its stages."""
    spent, now = defaultdict(float), ["Reading", time.perf_counter()]

    def progress(stage, done):
        spent[now[0]] += time.perf_counter() - now[1]
        now[:] = stage, time.perf_counter()

    result = asp.fit(source, progress=progress)
    progress("Measuring and writing", 1)
    result.save(SCRATCH / "saved", overwrite=True)
    progress("", 1)
    each = ", ".join(f"{stage} {seconds:.2f}" for stage, seconds in spent.items())
    return f"{sum(spent.values()):.2f} s in Python ({each})"


def regridded(source, shape):
    """A real scan as a scanner would give it on a grid of this shape [k, j, i]: with grain, so that
    it packs to a byte a voxel as lidc0001 does, and with padding outside the round field of view.
    """
    path = SCRATCH / f"{source.name[:4]}-{'x'.join(map(str, shape))}.nii.gz"
    if not path.exists():
        scan, rng = read_volume(source), np.random.default_rng(0)
        ends, matrix = corners(scan), np.eye(4)
        steps = np.ptp(ends, axis=0) / shape[::-1]
        matrix[:3] = np.column_stack([np.diag(steps), ends.min(0) + steps / 2])
        voxels = resampled(scan, matrix, shape).voxels.astype(np.int16)
        outside = np.hypot(*np.meshgrid(*(np.linspace(-1, 1, n) for n in shape[:0:-1]))) > 1
        for plane in voxels:
            grain = ndimage.uniform_filter(rng.standard_normal(shape[1:], np.float32), 2)
            plane[:] = np.where(outside, AIR_HU, np.maximum(plane + 2 * NOISE_HU * grain, AIR_HU))
        write_volume(Volume(voxels, matrix), path)
    return path


def as_dicom(scan):
    """With the header of a real scanner's file, which takes longer to read than a bare one."""
    folder = scan.with_name(scan.name.removesuffix(".nii.gz"))
    if not folder.exists():
        volume, data = read_volume(scan), dcmread(min((DATA / "dicom").rglob("*.dcm")))
        data.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        data.PixelSpacing = dicom.decimals(volume.spacing[1::-1])
        data.SliceThickness = f"{volume.spacing[2]:.3f}"
        data.RescaleSlope, data.RescaleIntercept = 1, AIR_HU
        for k, plane in enumerate(volume.voxels):
            data.SOPInstanceUID, data.InstanceNumber = generate_uid(), k + 1
            data.ImagePositionPatient = dicom.decimals((volume.lps_from_ijk @ [0, 0, k, 1])[:3])
            dicom.set_pixels(data, plane - np.int16(AIR_HU))
            dicom.save([data], folder, prefix=f"{k:04d}")
    return folder


def cloud(points_a_vertebra):
    rng, folder = np.random.default_rng(0), DATA / "meshes" / "verse823"
    meshes = [read_mesh(folder / f"{level}.vtp") for level in parse_levels("T1-L5")]
    path = SCRATCH / f"cloud-{points_a_vertebra}.npy"
    np.save(path, random_motion(rng)(sample(meshes, points_a_vertebra, rng)))
    return path


def ct():
    abdomen = regridded(DATA / "unlabelled" / "ACRIN-FLT-Breast_001.nii.gz", (180, 512, 512))
    for name, scan in (("chest", CHEST), ("abdomen", abdomen), ("trunk", TRUNK)):
        (seconds, memory), other = command("fit", scan, "-o", OUT), baseline(scan)
        print(f"{name}: {seconds:.2f} s, {memory:.2f} GB; baseline {other:.1f} s", end="")
        print(f", {other / seconds:.1f}x; {stages(scan)}")


def clouds():
    seconds, memory = command("fit", cloud(2000), "-o", OUT)
    print(f"17-vertebra cloud: {seconds:.2f} s, {memory:.2f} GB", end="")
    print(f", {baseline(CHEST) / seconds:.1f}x; {stages(cloud(2000))}")


def scaling():
    for shape in ((215, 110, 110), (464, 238, 238), (1000, 512, 512)):
        seconds, memory = command("fit", regridded(TRUNK, shape), "-o", OUT)
        print(f"{np.prod(shape):,} voxels: {seconds:.2f} s, {memory:.2f} GB")
    for count in (200, 2000, 20_000, 200_000):
        seconds, memory = command("fit", cloud(count), "-o", OUT)
        print(f"{17 * count:,} points: {seconds:.2f} s, {memory:.2f} GB")
    for count in (10, 100):
        folder = SCRATCH / f"arms-{count}"
        if not folder.exists():
            write_arms(folder, count)
        seconds, memory = command("train", folder / "training", "-o", OUT / "arm.npz", runs=1)
        print(f"train on {count} arms: {seconds:.2f} s, {memory:.2f} GB")


def batch():
    scans = [path for path in sorted(TRUNK.parent.glob("*.nii.gz")) if "STS" not in path.name]
    few = command("batch", *scans[:2], "-o", OUT, runs=1)[0]
    two = command("batch", *scans[:20], "-o", OUT, runs=1)[0]
    one = command("batch", *scans[:20], "-o", OUT, runs=1, before=("taskset", "-c", "0"))[0]
    print(f"batch: 2 scans {few:.1f} s, 20 scans {two:.1f} s; on one core {one:.1f} s", end="")
    print(f", {one / two:.2f}x")


def others():
    small = DATA / "labelled" / "verse005"
    for name, words in {
        "--help": ["--help"],
        "demo": ["demo", "-o", OUT],
        "five lumbar vertebrae": ["fit", small / "ct.nii.gz", "-o", OUT],
        "DICOM series": ["fit", DATA / "dicom", "-o", OUT],
        "segmentation": ["fit", CHEST.with_name("labels.nii.gz"), "-o", OUT],
    }.items():
        print("{}: {:.2f} s, {:.2f} GB".format(name, *command(*words)))


def slicer():
    paths = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    line = [sys.executable, Path(__file__).with_name("slicer_times.py"), CHEST]
    subprocess.run(line, env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)}, check=True)


if __name__ == "__main__":
    SCRATCH.mkdir(parents=True, exist_ok=True)
    parts = {part.__name__: part for part in (ct, clouds, scaling, batch, others, slicer)}
    for name in sys.argv[1:] or parts:
        parts[name]()
        sys.stdout.flush()
