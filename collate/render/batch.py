"""A batch's summary, in sentences and as data."""

from collections.abc import Iterator

from collate.analysis.batch import Batch, Score
from collate.analysis.join import RIGHT
from collate.analysis.losses import loss_phrase
from lanekit.model.text import listed

_MOST_NAMED = 10


def sentences(batch: Batch) -> Iterator[str]:
    baseline = batch.baseline.name if batch.baseline else None
    for score in batch.scores:
        is_plain_baseline = score.column.name == baseline and set(score.outcomes) == {RIGHT}
        if not is_plain_baseline or len(batch.scores) == 1:
            yield _sentence(score, baseline)
    if names := batch.left_out:
        yield (
            "Not counted, because the problem verifies nothing, does not fit or does not run: "
            f"{listed(names, _MOST_NAMED)}."
        )


def _sentence(score: Score, baseline: str | None) -> str:
    total, right = score.outcomes.total(), score.outcomes[RIGHT]
    text = f"{score.column.name} is right on {right} of {total} problems ({_share(right, total)})"
    if score.verdicts is not None:
        faster = score.verdicts["faster"]
        text += f", and right and faster than {baseline} on {faster} ({_share(faster, total)})"
        if loss := loss_phrase(score.losses):
            text += f", at {loss}"
        if score.across_tiers:
            text += ", at another math tier"
        if unclear := score.verdicts["unclear"]:
            text += f". On {unclear} more, it is not clear which is faster"
    if others := [f"{count} {name}" for name, count in score.outcomes.items() if name != RIGHT]:
        text += f". The rest: {', '.join(others)}"
    return f"{text}."


def _share(count: int, total: int) -> str:
    """Never 100% with a failure, nor 0% with a success."""
    percent = round(100 * count / total)
    return f"{min(max(percent, 1), 99) if 0 < count < total else percent}%"
