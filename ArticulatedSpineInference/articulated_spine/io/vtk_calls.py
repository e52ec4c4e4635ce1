"""What VTK's readers and writers would print before carrying on."""

import re
import threading
from collections.abc import Callable
from typing import Any

from vtkmodules.vtkCommonCore import vtkCommand, vtkLogger, vtkOutputWindow, vtkStringOutputWindow

_OUTPUT_WINDOW = threading.Lock()  # there is one for the whole process


def fails(algorithm: Any, action: Callable[[], object]) -> bool:
    """Run `action`, a method of `algorithm`, in silence."""
    errors = []
    for source in (algorithm, algorithm.GetExecutive()):
        source.AddObserver(vtkCommand.ErrorEvent, lambda *_: errors.append(True))
    action()
    for source in (algorithm, algorithm.GetExecutive()):
        source.RemoveObservers(vtkCommand.ErrorEvent)
    return bool(errors or algorithm.GetErrorCode())


def fails_to_parse(reader: Any) -> bool:
    """Update a mesh reader in silence.

    Its parsers cannot be observed: they tell only the output window. That of .vtk files at most
    warns of a file that is cut short, and leaves the missing points as it found them in memory.
    """
    with _OUTPUT_WINDOW:
        window, verbosity = vtkOutputWindow.GetInstance(), vtkLogger.GetCurrentVerbosityCutoff()
        messages = vtkStringOutputWindow()
        vtkOutputWindow.SetInstance(messages)
        vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
        try:
            failed = fails(reader, reader.Update)
        finally:
            vtkOutputWindow.SetInstance(window)
            vtkLogger.SetStderrVerbosity(verbosity)
    return failed or bool(re.search("ERROR|Error reading", str(messages.GetOutput())))
