"""Time and peak memory of one piece of work. Memory is read from Linux's /proc, or from CUDA."""

import gc
import re
import time
from dataclasses import dataclass
from pathlib import Path

import torch


@dataclass
class Cost:
    seconds: float
    gigabytes: float

    def __mul__(self, factor):
        return Cost(self.seconds * factor, self.gigabytes)


def measure(work, repeats=1, pid="self"):
    """The best of `repeats`."""
    cuda, costs = torch.cuda.is_available() and pid == "self", []
    for _ in range(repeats):
        gc.collect()
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
        if cuda:
            torch.cuda.synchronize()
            torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        work()
        if cuda:
            torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        resident = 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
        costs.append(Cost(seconds, (resident + (torch.cuda.max_memory_allocated() if cuda else 0)) / 1e9))
    return min(costs, key=lambda cost: cost.seconds)


def report(case, ours, peer_name, peer):
    sides = [f"{cost.seconds:.3g} s, {cost.gigabytes:.2f} GB" for cost in (ours, peer)]
    print(f"| {case} | {sides[0]} | {peer_name} | {sides[1]} | {ours.seconds / peer.seconds:.2f} |", flush=True)
