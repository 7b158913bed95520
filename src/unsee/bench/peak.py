"""The most memory that this process has held. It imports no torch, so that it can measure a command that has none."""

import sys
from pathlib import Path


def peak_resident_bytes() -> int:
    if sys.platform == "linux":
        # There, getrusage starts from the peak of the process that launched this one.
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    import resource  # Windows has none

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
