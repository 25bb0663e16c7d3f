"""The instructions of a call on the C table, with both ends in one process."""

import pathlib
import re
import tempfile

from contest import peer, run


def instructions(kind, with_fabric):
    """`kind` is null or rpcgen. The kernel's share is never counted."""
    toggles = ["InStep::counted_calls"] + ([] if with_fabric else ["iwarp::Stream::poll", "iwarp::Stream::post"])

    def total(calls):
        """In all, and in a function that only the fabric calls."""
        with tempfile.TemporaryDirectory() as directory:
            profile = pathlib.Path(directory) / "profile"
            run("valgrind", "--tool=callgrind", f"--callgrind-out-file={profile}",
                *(f"--toggle-collect=*{name}*" for name in toggles), *peer("in-step", calls=calls, kind=kind))
            summary = run("callgrind_annotate", "--auto=no", "--threshold=100", profile).replace(",", "")
        return [int(re.search(rf"^ *(\d+) .*{name}", summary, re.M)[1]) for name in ("PROGRAM TOTALS", r":send\b")]

    # The difference leaves out the warm-up, in which it is the fabric that is counted.
    each, in_fabric = ((many - few) / 1000 for few, many in zip(total(500), total(1500)))
    if (in_fabric != 0) != with_fabric:
        raise RuntimeError("Callgrind did not tell the fabric from the rest")
    return each
