"""Fit a CT (a file or a DICOM folder), a segmentation or a point cloud, and write a result."""

from argparse import ArgumentParser, Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..progress import within
from .options import add_ends, add_fitting, given_settings
from .terminal import print_result, progress_line

FITTING_SHARE = 0.85  # of the progress line; the rest is measuring and writing


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", type=Path, help="a volume, a DICOM folder or a file of points")
    add_fitting(parser)
    parser.add_argument("--series", help="which series of a DICOM folder, by its number or UID")
    parser.add_argument(
        "--image", type=Path, help="the CT, MR or other image behind a segmentation"
    )
    add_ends(parser)
    parser.add_argument(
        "--hips", metavar="x,y,z,x,y,z", help="the femoral heads' centres in LPS mm, for the pelvis"
    )


def run(arguments: Namespace) -> None:
    # Reading starts as early as it can, and goes on beside the imports.
    from ..io.volumes.dicom.header import list_ahead

    paths = list(filter(None, (arguments.input, arguments.image)))
    for path in paths:
        list_ahead(path)

    from ..io.volumes.nifti import read_ahead

    for path in paths:
        read_ahead(path)

    from ..model.file import load_model

    model = ThreadPoolExecutor(1).submit(load_model, arguments.model)

    from ..api import fit
    from ..inference.settings import Settings
    from ..results.folder import check_target
    from ..spine.measure.curves import parse_ends
    from ..spine.measure.pelvis import parse_hips

    check_target(arguments.output, arguments.overwrite)
    ends, hips = [parse_ends(text) for text in arguments.ends], parse_hips(arguments.hips)
    with progress_line() as progress:
        result = fit(
            arguments.input,
            levels=arguments.levels,
            anchors=arguments.anchors,
            model=model.result(),
            space=arguments.space,
            series=arguments.series,
            label_scheme=arguments.label_scheme,
            image=arguments.image,
            settings=Settings(**given_settings(arguments)),
            exports=arguments.exports,
            progress=within(progress, 0, FITTING_SHARE),
        )
        progress("Measuring and writing", FITTING_SHARE)
        result = result.with_ends(ends).with_hips(hips)
        result.save(arguments.output, arguments.overwrite, arguments.exports)
    print_result(result, arguments.output)
