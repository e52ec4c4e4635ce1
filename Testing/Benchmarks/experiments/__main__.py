"""Rerun the figures and plots of the paper's experiments in docs/accuracy.md.

cd Testing/Benchmarks && python -m experiments [names of EXPERIMENTS]
"""

import sys
import time
from importlib import import_module

EXPERIMENTS = (
    "dimensions",
    "robustness",
    "comparison",
    "ablation",
    "priors",
    "real_curves",
    "arm",
    "scale",
)

for name in sys.argv[1:] or EXPERIMENTS:
    if name not in EXPERIMENTS:
        sys.exit(__doc__)
    start = time.process_time()
    print(f"\n## {name}\n", flush=True)
    import_module(f"experiments.{name}").run()
    print(f"\n({time.process_time() - start:.0f} s of CPU)", flush=True)
