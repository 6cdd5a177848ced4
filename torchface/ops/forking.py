"""Spreading pure Python work, such as drawing figures, over the cores.

Threads cannot do that, because only one of them runs Python code at a time. A forked process can. It starts as a copy
of this one, so nothing has to be imported again or sent to it.
"""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence

import torch

from torchface.ops.threads import WORKER_NAME


def in_forked_processes[T](work: Callable[[T], object], items: Sequence[T]) -> None:
    """Does `work` for each item. Where forking is not safe, this process does it all.

    The work must leave its results in files, since another process's memory is lost when it ends. It must not use
    torch, whose threads and GPU connection a forked process lacks.
    """
    count = min(torch.get_num_threads(), len(items)) if _is_safe_to_fork() else 1
    remaining = list(items[:: max(1, count)])
    children: dict[int, Sequence[T]] = {}  # each one's share of the items, by its process ID
    try:
        for share in (items[start::count] for start in range(1, count)):
            try:
                children[_fork(work, share)] = share
            except OSError:  # the system has no room for another process
                remaining += share
        for item in remaining:
            work(item)
        for child, share in list(children.items()):
            _, has_failed = os.waitpid(child, 0)
            del children[child]
            # A failed share is done again here, so that its error reaches the caller.
            for item in share if has_failed else ():
                work(item)
    finally:
        for child in children:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def _is_safe_to_fork() -> bool:
    """Windows cannot fork, and the system libraries of macOS may crash after a fork.

    A lock that another thread holds at that moment would stay locked in the copy for ever. So no other thread may be
    running, apart from torchface's own workers, which are idle.
    """
    others = (thread for thread in threading.enumerate() if thread is not threading.current_thread())
    # A program that ignores SIGCHLD, or handles it itself, could not be told how its children ended.
    can_wait = sys.platform == "linux" and signal.getsignal(signal.SIGCHLD) == signal.SIG_DFL
    return can_wait and all(thread.name.startswith(WORKER_NAME) for thread in others)


def _fork[T](work: Callable[[T], object], share: Sequence[T]) -> int:
    """Starts a process that does the work for these items and then ends, and returns its process ID."""
    if child := os.fork():
        return child
    status = 1
    try:
        gc.disable()  # collecting garbage could free one of the parent's GPU tensors
        for item in share:
            work(item)
        status = 0
    finally:
        os._exit(status)  # unlike `sys.exit`, this runs none of the parent's clean-up code
