"""A batch's summary, in sentences and as data."""

from collections.abc import Iterator

from collate.analysis.batch import Batch, Score
from collate.analysis.fast_p import THRESHOLDS, FastP
from collate.analysis.join import RIGHT
from collate.analysis.losses import loss_phrase
from collate.render.pass_at_k import pass_at_k_sentence
from collate.render.shares import share_text
from lanekit.model.text import listed

_MOST_NAMED = 10


def sentences(batch: Batch) -> Iterator[str]:
    for score in batch.scores:
        is_plain_baseline = batch.baseline and not score.baseline and set(score.outcomes) == {RIGHT}
        if score.samples:
            yield pass_at_k_sentence(_name(score), list(score.samples.values()))
        if not is_plain_baseline or len(batch.scores) == 1:
            yield _sentence(score)
        if score.fast_p:
            yield _fast_p(_subject(score), score.fast_p)
    for departure in dict.fromkeys(filter(None, (score.departure for score in batch.scores))):
        names = [_name(score) for score in batch.scores if score.departure == departure]
        yield f"There is no KernelBench score for {listed(names)}, because {departure}."
    if names := batch.left_out:
        has_fast_p = any(score.fast_p for score in batch.scores)
        yield (
            f"{'Undecided in fast_p, and otherwise not' if has_fast_p else 'Not'} counted, because "
            "the problem verifies nothing, does not fit or does not run: "
            f"{listed(names, _MOST_NAMED)}."
        )


def _name(score: Score) -> str:
    return score.column._of_folder(score.column.name)


def _subject(score: Score) -> str:
    return f"{_name(score)}, by each problem's first sample," if score.samples else _name(score)


def _sentence(score: Score) -> str:
    total, right = score.outcomes.total(), score.outcomes[RIGHT]
    text = f"{_subject(score)} is right on {right} of {total} problems ({share_text(right, total)})"
    if score.baseline and not score.fast_p:
        faster, baseline = score.verdicts["faster"], score.baseline.name
        text += f", and right and faster than {baseline} on {faster} ({share_text(faster, total)})"
        if loss := loss_phrase(score.losses):
            text += f", at {loss}"
        if score.across_tiers:
            text += ", at another math tier"
        if unclear := score.verdicts["unclear"]:
            text += f". On {unclear} more, it is not clear which is faster"
    if others := [f"{count} {name}" for name, count in score.outcomes.items() if name != RIGHT]:
        text += f". The rest: {', '.join(others)}"
    return f"{text}."


def _fast_p(name: str, score: FastP) -> str:
    total, parts = len(score.bounds), []
    for p in THRESHOLDS:
        undecided = f" ({count} undecided)" if (count := score.undecided(p)) else ""
        parts.append(f"fast_{p:g} {share_text(score.above(p), total)}{undecided}")
    text = f"On KernelBench's terms, over {total} problems in {score.dtype}, "
    text += f"{name} has {listed(parts)}."
    if score.by_latency:
        text += f" On {score.by_latency} of them a call has no device time, so latencies count."
    return text


def fast_p_fields(score: Score) -> dict[str, object]:
    """For JSON. There are none unless the run was meant to be on KernelBench's terms."""
    if not (found := score.fast_p):
        return {"no_kernelbench_score": score.departure} if score.departure else {}
    total = len(found.bounds)
    scores = [
        {"p": p, "share": count / total, "count": count, "undecided": found.undecided(p)}
        for p in THRESHOLDS
        for count in [found.above(p)]
    ]
    fields = {"dtype": found.dtype, "problems": total, "by_latency": found.by_latency}
    return {"fast_p": {**fields, "scores": scores}}
