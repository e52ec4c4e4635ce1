import os
import sys
from ctypes.util import find_library
from importlib.util import find_spec
from pathlib import Path

import pytest

# Qt and Slicer's views cannot load on a Linux with no graphics libraries. CI installs them.
GRAPHICS = ("EGL", "EGL_mesa", "GL", "xkbcommon", "dbus-1", "fontconfig")
if sys.platform == "linux" and not os.environ.get("CI") and not all(map(find_library, GRAPHICS)):
    collect_ignore = ["slicer_module"]
# slicer-core is built only for Pythons near Slicer's own. CI runs these tests on that one.
if not find_spec("slicer"):
    collect_ignore = ["slicer_module"]


@pytest.fixture(scope="session")
def real_data():
    """The folder of real scans. Without it a test is skipped, but in CI it fails."""
    folder = os.environ.get("ARTICULATED_SPINE_DATA")
    if folder and Path(folder, "labelled.csv").is_file():
        return Path(folder)
    reason = "set ARTICULATED_SPINE_DATA to the folder of real data"
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)
