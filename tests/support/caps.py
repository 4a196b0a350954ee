"""A cap on the memory that a running server may take."""

import psutil


def cap_memory(server, more_bytes):
    """Past so many more bytes, the server's allocations fail, as do those of its new children."""
    process = psutil.Process(server.process.pid)
    cap = process.memory_info().data + int(more_bytes)
    process.rlimit(psutil.RLIMIT_DATA, (cap, cap))
