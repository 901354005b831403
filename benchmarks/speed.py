"""The figures of docs/performance.md: each case beside its peer, on the best device there is.

    REPG_TEST_DATA=... REPG_TEST_INCEPTION=... COMFYUI_DIR=... python benchmarks/speed.py [CASE...]

Each case runs in a process of its own, so that its peak memory is its own. Run nothing else meanwhile.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("tests", "tests/comfy")]

import speed_data
import speed_sampling

CASES = speed_sampling.CASES | speed_data.CASES

if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["REPG_CACHE"] = scratch
            CASES[sys.argv[2]](Path(scratch))
    else:
        print("| Case | repg | Peer | Its cost | Time ratio |\n|---|---|---|---|---|", flush=True)
        results = [subprocess.run([sys.executable, __file__, "--here", case]) for case in sys.argv[1:] or CASES]
        sys.exit(any(result.returncode for result in results))
