"""raytop and Ray, measured side by side on sealed hosts. `make bench` runs it; it needs root.

    /usr/bin/python3 tests/bench/beside_ray [machine] [launch] [demand] [array] [size] [results]
                                            [slurm] [queue] [list] [commands] [submits]
                                            [large-file] [many-files] [far-files] [fan-out]

Prints one Markdown table of medians. A missed target is printed as missed; it is no failure."""

import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(TESTS / "e2e"), str(TESTS / "bench")]

import bench_results  # noqa: E402
import bench_slurm  # noqa: E402
import commands  # noqa: E402
import files  # noqa: E402
import launching  # noqa: E402
import long_lists  # noqa: E402
import long_queue  # noqa: E402
import one_machine  # noqa: E402
import size  # noqa: E402
from measure import HEADING  # noqa: E402

PARTS = {
    "machine": one_machine.beside_ray,
    "array": one_machine.array,
    "launch": launching.up,
    "demand": launching.demand,
    "size": size.tenfold,
    "queue": long_queue.unlike_beside_alike,
    "list": long_lists.long_list,
    "commands": commands.tenfold,
    "submits": long_lists.submits,
    "results": bench_results.arrays,
    "large-file": files.large,
    "many-files": files.many,
    "far-files": files.far,
    "fan-out": files.fanned_out,
    "slurm": bench_slurm.beside_slurm,
}

unknown = set(sys.argv[1:]) - PARTS.keys()
if unknown:
    sys.exit(f"no such part: {', '.join(unknown)}; there are: {', '.join(PARTS)}")
print(HEADING)
for name in sys.argv[1:] or PARTS:
    for row in PARTS[name]():
        print(row, flush=True)
