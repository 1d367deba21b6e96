"""The benchmarks behind the figures in docs/benchmarks.md. `python -m benchmarks --help` lists them."""

import sys
from pathlib import Path

ROOT = Path(__file__).absolute().parents[1]
sys.path.append(str(ROOT / "tests"))  # Some benchmarks use the tests' pycocotools, Chromium and Ray helpers.
