"""Measure what the defence costs, beside Flower, ByzFL and raw grpcio in the same run.

Prints a Markdown table, and exits with 1 if a figure misses its target.
"""

import argparse
import importlib
import os
import signal
import sys
from dataclasses import replace

ROWS = {
    "review": "review:review",
    "review-shapes": "review:shapes",
    "multi-krum": "arithmetic:multi_krum",
    "median": "arithmetic:median",
    "trimmed-mean": "arithmetic:trimmed_mean",
    "clean-set": "clean_set:clean_set",
    "reads": "reads:reads",
    "agreement": "agreement:agreement",
    "secure": "secure:secure",
    "round": "whole_round:whole_round",
    "large-round": "large_round:large_round",
    "upload": "upload:upload",
    "transfer": "transfer:transfer",
    "memory": "many_workers:memory",
    "lora": "lora:lora",
    "workers": "many_workers:workers",
    "ray": "ray_round:ray_round",
    "redis": "store:store",
    "waffle": "clients:waffle",
    "imports": "clients:imports",
    "interfaces": "interfaces.row:interfaces",
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}; default all")
    parser.add_argument("--tiny", action="store_true", help="only check that the rows run")
    parser.add_argument("--sites", type=int, help="in the row `round`, in place of 16")
    parser.add_argument("--device", default="cpu", help="of `clean-set` and `agreement`, as cuda")
    options = parser.parse_args()
    if unknown := [row for row in options.rows if row not in ROWS]:
        parser.error(f"unknown row {unknown[0]!r}: choose from {', '.join(ROWS)}")
    # NumPy and torch read these when they load, here and in the services.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    from benchmarks.measuring import FULL, TINY

    # Leave as on an interrupt, so that the services and nodes are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    scale, missed = TINY if options.tiny else FULL, False
    scale = replace(scale, nodes=options.sites or scale.nodes, device=options.device)
    print("| Row | Work | Ours | Beside | Figure | Target | Met |\n|---|---|---|---|--:|--:|---|")
    for row in options.rows or ROWS:
        module, _, name = ROWS[row].partition(":")
        measure = getattr(importlib.import_module(f"benchmarks.{module}"), name)
        for line in measure(scale):
            print(f"| {row} | {' | '.join(line.cells())} |", flush=True)
            missed |= not line.met
    sys.exit(missed and not options.tiny)


if __name__ == "__main__":
    main()
