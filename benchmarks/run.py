"""`make bench`: times Kibitz, compared with similar libraries. Name sections to run only those."""

import argparse
import importlib
import os
import platform
import re
import signal
import sys
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
sys.path.append(str(Path(__file__).parents[1]))  # for `tools`

SECTIONS = (
    "peers",
    "holdem_peers",
    "go_peers",
    "interfaces",
    "many_tables",
    "commands",
    "startup",
    "under_load",
    "isolation",
    "dataset",
)
OPTIONAL_SECTIONS = ("overload", "search_settings", "hindsight", "weak_partner")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections",
        nargs="*",
        default=SECTIONS,
        metavar="SECTION",
        help=", ".join(SECTIONS + OPTIONAL_SECTIONS),
    )
    parser.add_argument("--seed", type=int, default=2027, help="of the games whose positions are timed")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    if unknown := set(options.sections) - {*SECTIONS, *OPTIONAL_SECTIONS}:
        parser.error(f"no section is named {min(unknown)!r}")
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    print(f"{cpu[0]}, {len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}")
    for section in options.sections:
        importlib.import_module(section).print_report(options.seed)


if __name__ == "__main__":
    main()
