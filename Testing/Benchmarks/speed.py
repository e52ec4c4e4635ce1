"""Time and peak memory of every feature, through every interface. Run it on an idle machine.

    python Testing/Benchmarks/speed.py [--runs 3] [--scans 100] [PART ...]

The parts are ct, clouds, batch, scaling, others and slicer; all by default. Commands are whole
processes with every output written, and each figure is the median of the runs. Inputs are made
once, and kept in $ARTICULATED_SPINE_WORK. $ARTICULATED_SPINE_BASELINE names nnunet_time.py, which
needs PyTorch. Unix only.
"""

import argparse
import compileall
import json
import os
import shutil
import subprocess
import sys
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from cloud_cases import random_motion, sample
from pydicom import dcmread
from pydicom.uid import generate_uid
from scipy import ndimage
from splits import DATA, WORK

sys.path.append(str(Path(__file__).parents[1]))
import articulated_spine
import dicom_writing as dicom
from articulated_spine.evidence.sampling import corners, resampled
from articulated_spine.io.points.mesh_files import read_mesh
from articulated_spine.io.volumes.files import read_volume, write_volume
from articulated_spine.io.volumes.volume import AIR_HU, Volume
from articulated_spine.spine.levels import parse_levels
from articulated_spine.training.arm import write_arms

SCRATCH = WORK / "speed"
OUT = SCRATCH / "out"
LIDC = DATA / "labelled" / "lidc0001"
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


INFLATE = """import sys, time, zlib
start, unpacker, file = time.perf_counter(), zlib.decompressobj(31), open(sys.argv[1], "rb")
while block := file.read(2**16):
    unpacker.decompress(block)
print(time.perf_counter() - start)"""
IMPORTS = "import numpy, scipy.ndimage, scipy.spatial, scipy.sparse.csgraph, vtkmodules.vtkIOXML"


def timed(*line, runs=None):
    """Median seconds and GB of a whole process."""
    figures = []
    for _ in range(runs or OPTIONS.runs):
        shutil.rmtree(OUT, ignore_errors=True)
        timer = [sys.executable, "-c", TIMER, *map(str, line)]
        done = subprocess.run(timer, capture_output=True, text=True)
        assert not done.returncode, done.stderr
        figures.append([float(word) for word in done.stdout.split()])
    return np.median(figures, axis=0)


def command(*words, runs=None):
    return timed(sys.executable, "-m", "articulated_spine", *words, runs=runs)


@cache
def baseline(name):
    """The quicker of the alternative's two modes, in seconds."""
    command("fit", scan(name), "-o", OUT, runs=1)  # for the box that holds the spine
    script = os.environ["ARTICULATED_SPINE_BASELINE"]
    run = subprocess.check_output([sys.executable, script, scan(name), OUT / "labels.nii.gz"])
    return min(json.loads(run)[mode] for mode in ("subset_s", "fast_s"))


@cache
def imports():
    return timed(sys.executable, "-c", IMPORTS)[0]


def against_baseline(what, source, name):
    other, (seconds, memory) = baseline(name), command("fit", source, "-o", OUT)
    floor = f"imports {imports():.2f} s"
    if source.suffix == ".gz":
        inflating = float(subprocess.check_output([sys.executable, "-c", INFLATE, source]))
        floor += f", inflating {source.stat().st_size / 1e6:.0f} MB {inflating:.2f} s"
    print(f"{what}: {seconds:.2f} s, {memory:.2f} GB; baseline {other:.1f} s", end="")
    print(f", {other / seconds:.1f}x; floor: {floor}", flush=True)


def scan(name):
    source, slices = SCANS[name]
    return regridded(source, (slices, 512, 512))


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
    for name in SCANS:
        against_baseline(f"{name}, .nii.gz", scan(name), name)
        against_baseline(f"{name}, DICOM", as_dicom(scan(name)), name)


def clouds():
    against_baseline("17 vertebrae as points", cloud(2000), "chest")
    against_baseline("a label map without a scheme", LIDC / "labels.nii.gz", "chest")


def batch():
    folder, names = SCRATCH / "cohort", list(islice(cycle(SCANS), OPTIONS.scans))
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for number, name in enumerate(names):
        os.link(scan(name), folder / f"{name}-{number}.nii.gz")
    other = np.mean([baseline(name) for name in names])
    seconds = command("batch", *sorted(folder.iterdir()), "-o", OUT, runs=1)[0] / len(names)
    assert len(list(OUT.glob("*/result.json"))) == len(names)
    print(f"batch of {len(names)}, the three scans in turn: {seconds:.2f} s a scan", end="")
    print(f"; baseline {other:.1f} s, {other / seconds:.1f}x")


def scaling():
    for shape in ((280, 512, 512), (600, 512, 512), (700, 1024, 1024)):
        source = TRUNK if shape[0] == 600 else SCANS["chest"][0]
        seconds, memory = command("fit", regridded(source, shape), "-o", OUT, runs=1)
        print(f"{' x '.join(map(str, shape[::-1]))} voxels: {seconds:.2f} s, {memory:.2f} GB")
    for count in (200, 2000, 20_000, 200_000):
        seconds, memory = command("fit", cloud(count), "-o", OUT, runs=1)
        print(f"{17 * count:,} points: {seconds:.2f} s, {memory:.2f} GB")
    for count in (10, 100):
        folder = SCRATCH / f"arms-{count}"
        if not folder.exists():
            write_arms(folder, count)
        seconds, memory = command("train", folder / "training", "-o", OUT / "arm.npz", runs=1)
        print(f"train on {count} arms: {seconds:.2f} s, {memory:.2f} GB")


def others():
    small = DATA / "labelled" / "verse005"
    for name, words in {
        "--help": ["--help"],
        "demo": ["demo", "-o", OUT],
        "five lumbar vertebrae": ["fit", small / "ct.nii.gz", "-o", OUT],
        "a real DICOM series": ["fit", DATA / "dicom", "-o", OUT],
        "a real chest": ["fit", LIDC / "ct.nii.gz", "-o", OUT],
    }.items():
        print("{}: {:.2f} s, {:.2f} GB".format(name, *command(*words)))


def slicer():
    paths = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    line = [sys.executable, Path(__file__).with_name("slicer_times.py"), LIDC / "ct.nii.gz"]
    subprocess.run(line, env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)}, check=True)


if __name__ == "__main__":
    SCRATCH.mkdir(parents=True, exist_ok=True)
    compileall.compile_dir(articulated_spine.__path__[0], quiet=1)  # as an installer does
    parts = {part.__name__: part for part in (ct, clouds, batch, scaling, others, slicer)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scans", type=int, default=100)
    OPTIONS = parser.parse_args()
    for name in OPTIONS.parts:
        parts[name]()
        sys.stdout.flush()
