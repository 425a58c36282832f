"""Check every layer and model on a device against the CPU, then time it and count its operators.

It needs no install, data or network. It exits with 1 if a result is wrong, or if a call raises an
error, crashes or hangs.
"""

import argparse
import os
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path[:0] = str(HERE), str(HERE.parents[1])  # The checkout's package, not an installed one.

from device_checks.runner import SHARES, run  # noqa: E402


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", default="cuda", help="a torch device, such as cuda:1; cpu is a rehearsal")
    add("--minutes", type=float, default=8, help="the limit of the whole run (default: 8)")
    add("--out", type=Path, default=Path(), help="the folder for report.json (default: this one)")
    add("--sections", nargs="+", choices=SHARES, default=list(SHARES), help="default: all")
    add("--only", nargs="+", default=[""], metavar="TEXT", help="the items with this in the name")
    add("--data", type=Path, help="an .npz file with features x and classes y, to time whole jobs")
    add(
        "--patience",
        type=float,
        metavar="SECONDS",
        help="an item that takes longer has hung (default: a third of the run, at most 120)",
    )
    options = parser.parse_args(arguments)
    if options.patience is None:
        options.patience = min(60 * options.minutes / 3, 120)
    if not (options.minutes > 0 and options.patience > 0):
        parser.error("--minutes and --patience must be positive")
    # Triton reads this as it is imported.
    os.environ["TRITON_INTERPRET"] = "1" if options.device.startswith("cpu") else "0"
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or the profiler logs each start and stop.
    return run(options)


if __name__ == "__main__":
    sys.exit(main())
