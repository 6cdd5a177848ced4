"""Timing, peak memory, and Markdown tables."""

import gc
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import torch

ROOT = Path(__file__).parent.parent


def timed(work, seconds=1.5, at_least=3):
    """The best time of several runs, and the last answer."""
    time.sleep(0.2)  # lets the last contender's threads stop spinning
    gc.collect()
    times, began = [], time.perf_counter()
    while len(times) < at_least or time.perf_counter() - began < seconds:
        start = time.perf_counter()
        answer = work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
        if sum(times) > 10:
            break
    return min(times), answer


def watched(work):
    """Seconds, bytes above the starting level at the peak, and the answer, for one run."""
    gc.collect()
    process, done = psutil.Process(), threading.Event()
    levels = [process.memory_info().rss] * 2

    def watch():
        while not done.wait(0.003):
            levels[1] = max(levels[1], process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    start = time.perf_counter()
    try:
        answer = work()
        return time.perf_counter() - start, max(levels[1], process.memory_info().rss) - levels[0], answer
    finally:
        done.set()
        watcher.join()


def python(*words):
    subprocess.run([sys.executable, *map(str, words)], cwd=ROOT, check=True, capture_output=True)


def watched_python(*words):
    """Seconds and peak bytes of a whole Python process."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, *map(str, words)], cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while process.poll() is None:
        try:
            peak = max(peak, process.memory_info().rss)
        except psutil.Error:
            break
        time.sleep(0.01)
    if process.wait():
        raise RuntimeError(f"{words} failed")
    return time.perf_counter() - start, peak


def duration(seconds):
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} µs"


def megabytes(count):
    return f"{count / 1e6:,.0f} MB"


def verdict(target, is_met):
    return f"{target}" + ("" if is_met else ", **missed**")


def header(*names):
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
