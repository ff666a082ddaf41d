"""pass@k, in a sentence and as data."""

from collections.abc import Mapping

from collate.analysis.pass_at_k import Counts, mean_pass_at
from collate.render.shares import share_text
from lanekit.model.text import counted, listed


def pass_at_k_sentence(name: str, counts: Counts) -> str:
    """`counts` has (samples, right) for each problem. One without a solution is (0, 0)."""
    sizes = [samples for samples, _ in counts if samples]
    if not sizes:
        return f"{name} has no sample that was judged, so it has no pass@k."
    scores = [f"pass@{k} {share_text(share)}" for k, share in mean_pass_at(counts).items()]
    right = sum(right for _, right in counts)
    text = f"Over {counted(len(counts), 'problem')}, {name} has {listed(scores)}"
    text += f", with {right} of {counted(sum(sizes), 'sample')} right."
    if min(sizes) < max(sizes):
        text += f" A problem has {min(sizes)} to {max(sizes)} samples"
        text += ", and one with fewer than k draws them all."
    if unsolved := len(counts) - len(sizes):
        text += f" That counts {counted(unsolved, 'problem')} without a sample as not right."
    return text


def pass_at_k_fields(counts: Mapping[str, tuple[int, int]]) -> dict[str, object]:
    """For JSON, from the counts by workload. There are none without counts."""
    if not counts:
        return {}
    scores = [{"k": k, "share": share} for k, share in mean_pass_at([*counts.values()]).items()]
    by_problem = {name: {"samples": n, "right": right} for name, (n, right) in counts.items()}
    return {"pass_at_k": {"scores": scores, "by_problem": by_problem}}
