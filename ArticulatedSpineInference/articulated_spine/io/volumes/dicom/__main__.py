"""The process that `header.py` starts: it reads the headers of a list of files."""

import pickle
import sys

from .header import read_headers

if __name__ == "__main__":
    pickle.dump(read_headers(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
