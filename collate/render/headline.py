"""Who is fastest overall, by how much and how surely, in words.

The HTML page runs this module too, so it keeps to the Python that javascript.py takes.
"""

from collate.analysis.compare import WIDEST_SHOWN
from collate.analysis.losses import with_loss
from collate.analysis.ranking import Lead, Mean, Overall, Verdict, bounds_of, wins_of
from collate.render.numbers import interval_text, percent_text, ratio_text
from lanekit.model.text import listed

_DIFFERENCES = {"device": "device", "threads": "threads", "cache": "cache state"}  # by mark
_TOTALS = {
    "slow calls": "Where some calls are far slower than the median, ratios are of mean times.",
    "forward pass": "Where the forward pass differs, ratios count it too.",
}


def headline(overall: Overall, time: str, margin: float, is_diff: bool) -> str:
    """`time` is the word for the metric."""
    lead = overall.lead
    if not lead:
        return _why_no_ratio(overall)
    first, rival, anchor = overall.means[0], lead.rival, overall.anchor
    quoted = rival if first.column is anchor else first  # the one whose ratio is given
    said = _named_by_verdict(first, lead, is_diff)  # a sentence gives each loss once
    pair = [quoted, *[mean for mean in overall.means if mean.column is anchor]]
    who, whose = [mean.column.name if mean in said else _named(mean) for mean in pair]
    who = "it" if lead.verdict is Verdict.FASTEST and quoted is first else who
    ratio, confidence = ratio_text(quoted.ratio), _confidence(lead, quoted)
    figure = f"{who} takes {ratio} the {time} of {whose} ({confidence})"
    if whose != anchor.name:  # after a loss, the interval would seem to be the loss's
        figure = f"{who} takes {ratio} ({confidence}) the {time} of {whose}"
    sentences = [_verdict(overall, lead, figure, time, margin, is_diff), *_scope(overall, lead)]
    differences = [text for mark, text in _DIFFERENCES.items() if mark in quoted.marks]
    if differences:
        sentences.append(f"{quoted.column.name} and {anchor.name} differ in {listed(differences)}.")
    totals = [text for mark, text in _TOTALS.items() if mark in [*first.marks, *rival.marks]]
    left = [c.column.name for c in overall.contenders if c.has_a_time and not any(c.logs)]
    left_out = [f"Left out, with no result that compares: {listed(left)}."] if left else []
    return " ".join([*sentences, *totals, *left_out])


def _named(mean: Mean) -> str:
    return with_loss(mean.column.name, mean.contender.losses)


def _named_by_verdict(first: Mean, lead: Lead, is_diff: bool) -> list[Mean]:
    if lead.verdict in (Verdict.TIERS_DIFFER, Verdict.DEPENDS):
        return []
    return [first] if lead.verdict is Verdict.FASTEST and not is_diff else [first, lead.rival]


def _why_no_ratio(overall: Overall) -> str:
    sound = [contender for contender in overall.contenders if contender.may_win]
    if not sound and any(contender.is_right for contender in overall.contenders):
        return "Results were checked and not timed, so there is no winner."
    if not sound:
        return "No contender has a sound result, so there is no winner."
    first = (overall.entrants or sound)[0].column.name
    if len(overall.contenders) == 1:
        return f"Only {first} was measured, so there is nothing to compare."
    if len(sound) == 1:
        return f"No other contender has a sound result, so {first} gets no overall ratio."
    if len(overall.entrants) == 1:
        cause = f"No other contender's result compares with that of {first}"
        return f"{cause}, so there is no overall ratio."
    return "No workload has a result for every contender, so there is no overall winner."


def _verdict(
    overall: Overall, lead: Lead, figure: str, time: str, margin: float, is_diff: bool
) -> str:
    first, rival = _named(overall.means[0]), _named(lead.rival)
    scope = " overall" if len(overall.outcomes) > 1 else ""
    if lead.verdict is Verdict.FASTEST:
        return f"{first} is {f'faster than {rival}' if is_diff else 'fastest'}{scope}: {figure}."
    if lead.verdict is Verdict.SAME:
        within = percent_text(margin)
        return f"{first} and {rival} are equally fast{scope}, to within {within}: {figure}."
    if lead.verdict is Verdict.UNCLEAR:
        return f"There is no clear winner{scope} between {first} and {rival}: {figure}."
    if lead.verdict is Verdict.TIERS_DIFFER:
        return f"There is no winner{scope}, because math tiers differ: {figure}."
    return (
        f"The winner depends on which workloads count. On the {len(overall.counted)} of "
        f"{len(overall.outcomes)} where all have a sound time, {figure}. But on all that {first} "
        f"and {rival} share, {overall.means[0].column.name} takes {ratio_text(lead.pair_ratio)} "
        f"the {time} of {lead.rival.column.name}."
    )


def _scope(overall: Overall, lead: Lead) -> list[str]:
    """The rival's ratio if the verdict did not give it, and which workloads count."""
    if lead.verdict is Verdict.DEPENDS:
        return []
    first, rival, total = overall.means[0].column, lead.rival, len(overall.outcomes)
    sentences, wins = [], wins_of(overall, first)
    if overall.anchor not in (first, rival.column):
        sentences.append(f"{_named(rival)} takes {ratio_text(rival.ratio)}.")
    if len(overall.counted) < total:
        part = f"{len(overall.counted)} of the {total} workloads"
        sentences.append(f"That counts {part}: those where all have a sound time.")
    elif total > 1:
        sentences.append(f"That is the geometric mean of {total} workloads.")
    if total > 1 and wins and lead.verdict is Verdict.FASTEST:
        sentences.append(f"{_named(overall.means[0])} wins {wins} of the {total}.")
    return sentences


def _confidence(lead: Lead, mean: Mean) -> str:
    least, most = bounds_of(mean.log)
    is_beyond = lead.verdict is Verdict.FASTEST or not least <= 1 <= most
    if not mean.interval:
        return "no interval, but far beyond noise" if is_beyond else "too few runs for an interval"
    low, high = mean.interval
    is_wide = high >= WIDEST_SHOWN * low
    if is_beyond and not mean.log.has_interval and (is_wide or low <= 1 <= high):
        return "a wide interval, but far beyond noise"
    return "a very wide interval" if is_wide else f"{interval_text(low, high)}, at 95% confidence"
