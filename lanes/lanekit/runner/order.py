"""Orders that favour no contender and no workload."""


def balanced_order(count: int, cycle: int) -> list[int]:
    """A row of a Williams design: over a period, each takes each place, and follows each other,
    equally often. Two contenders go AB, BA."""
    zigzag = [(i + 1) // 2 if i % 2 else -(i // 2) for i in range(count)]
    if count % 2 == 0:
        return [(place + cycle) % count for place in zigzag]
    row = [(place + cycle // 2) % count for place in zigzag]  # an odd count needs mirrored rows
    return row[::-1] if cycle % 2 else row


def rotated(workloads: list[str], round_: int, rounds: int) -> list[str]:
    """Each round starts further along, so that no workload always meets a cold or hot machine."""
    start = round_ * max(1, len(workloads) // rounds) % len(workloads)
    return workloads[start:] + workloads[:start]
