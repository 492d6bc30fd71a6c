"""What a running process can still be given, and what it has been."""

import os
import time
from contextlib import suppress

from fissile_pending import SUFFIXES

# Where the fetcher places the code and the layers.
VOLUME = os.environ.get("USERFUNCVOL", "/userfunc")
# On cgroup v2 and v1.
MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def abilities() -> list[tuple[bytes, bytes]]:
    """The headers of a generic runtime's /healthz."""
    headers = [
        (b"x-fissile-features", b"env, call-token, layers, prime, load"),
        (b"x-fissile-waits-for", ",".join(SUFFIXES).encode()),
    ]
    for path in MEMORY_LIMITS:
        with suppress(OSError, ValueError), open(path, "rb") as limit:
            return [*headers, (b"x-fissile-memory-limit", b"%d" % int(limit.read()))]
    return headers


def set_variables(variables: dict[str, str]) -> None:
    os.environ.update(variables)
    if "TZ" in variables:
        time.tzset()
