"""The process that `header.list_ahead` starts: it reads a folder's headers, and hands them back."""

import pickle
import sys
from pathlib import Path

from .header import headers_at

if __name__ == "__main__":
    pickle.dump(headers_at(Path(sys.argv[1])), sys.stdout.buffer)
