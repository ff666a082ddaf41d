"""Who is fastest overall, by how much and how surely. The page fills in the same sentences."""

from collate.analysis.compare import WIDEST_SHOWN
from collate.analysis.overall import Mean, Overall
from collate.analysis.report import Report
from collate.render.numbers import interval_text, metric_text, ratio_text
from lanekit.model.text import listed

SENTENCES = {
    "alone": "Only {first} was measured, so there is nothing to compare.",
    "none": "No contender has a sound result, so there is no winner.",
    "one": "No other contender has a sound result, so {first} gets no overall ratio.",
    "unlike": "No other contender's result compares with that of {first}, so there is no overall "
    "ratio.",
    "disjoint": "No workload has a result for every contender, so there is no overall winner.",
    "fastest": "{first} is fastest{overall}: {figure}.",
    "faster": "{first} is faster than {rival}{overall}: {figure}.",
    "same": "{first} and {rival} are equally fast{overall}, to within {margin}: {figure}.",
    "unclear": "There is no clear winner{overall} between {first} and {rival}: {figure}.",
    "tiers": "There is no winner{overall}, because math tiers differ: {figure}.",
    "depends": "The winner depends on which workloads count. On the {common} of {total} where all "
    "have a sound time, {figure}. But on all that {first} and {rival} share, {first} takes "
    "{pair_ratio} the {time} of {rival}.",
    "figure": "{who} takes {ratio} the {time} of {anchor} ({surety})",
    "interval": "{interval}, at 95% confidence",
    "beyond": "no interval, but far beyond noise",
    "wide": "a very wide interval",
    "wide_beyond": "a wide interval, but far beyond noise",
    "few": "too few runs for an interval",
    "next": "{rival} takes {rival_ratio}.",
    "marks": "{told} and {anchor} differ in {marks}.",
    "slow calls": "Where some calls are far slower than the median, ratios are of mean times.",
    "forward pass": "Where the forward pass differs, ratios count it too.",
    "mean": "That is the geometric mean of {total} workloads.",
    "part": "That counts {common} of the {total} workloads: those where all have a sound time.",
    "wins": "{first} wins {wins} of the {total}.",
    "left": "Left out, with no result that compares: {left}.",
}
SAID_MARKS = {"device": "device", "threads": "threads", "cache": "cache state"}
TOTAL_MARKS = ("slow calls", "forward pass")  # each has a sentence


def headline(report: Report, made: Overall) -> str:
    if not made.rival:
        first = made.entrants[0] if made.entrants else None
        case = "disjoint" if len(made.entrants) > 1 else "one" if first else "none"
        by_column = zip(*(line.cells for line in report.lines))
        if case == "one" and sum(any(cell._may_win for cell in cells) for cells in by_column) > 1:
            case = "unlike"
        if first and len(report.columns) == 1:
            case = "alone"
        return SENTENCES[case].format(first=first and first.name)
    first_mean, rival, total = made.means[0], made.rival, len(report.lines)
    told = rival if first_mean.column is made.anchor else first_mean
    marks = [text for mark, text in SAID_MARKS.items() if mark in told.marks]
    left = [
        column.name
        for index, column in enumerate(report.columns)
        if column not in made.entrants and any(line.cells[index].median_ns for line in report.lines)
    ]
    wins = sum(line.winner is first_mean.column for line in report.lines)
    cases = ["faster" if made.verdict == "fastest" and report._is_diff else made.verdict or ""]
    if made.anchor not in (first_mean.column, rival.column) and made.verdict != "depends":
        cases.append("next")
    if total > 1 and made.verdict != "depends":
        cases.append("mean" if len(made.lines) == total else "part")
    if total > 1 and wins and made.verdict == "fastest":
        cases.append("wins")
    if marks:
        cases.append("marks")
    cases += [mark for mark in TOTAL_MARKS if mark in (*first_mean.marks, *rival.marks)]
    if left:
        cases.append("left")
    return " ".join(SENTENCES[case] for case in cases).format(
        first=first_mean.column.name,
        rival=rival.column.name,
        rival_ratio=ratio_text(rival.ratio),
        pair_ratio=ratio_text(made.pair_ratio),
        time=time_text(report),
        overall=" overall" if total > 1 else "",
        margin=f"{report.margin * 100:g}%",
        figure=_figure(report, made, told),
        told=told.column.name,
        anchor=made.anchor.name,
        marks=listed(marks),
        total=total,
        common=len(made.lines),
        wins=wins,
        left=listed(left),
    )


def _figure(report: Report, made: Overall, told: Mean) -> str:
    is_subject = made.verdict == "fastest" and told is made.means[0]
    return SENTENCES["figure"].format(
        who="it" if is_subject else told.column.name,
        ratio=ratio_text(told.ratio),
        time=time_text(report),
        anchor=made.anchor.name,
        surety=_surety(made, told),
    )


def _surety(made: Overall, told: Mean) -> str:
    least, most = told.log.bounds
    is_beyond = made.verdict == "fastest" or not least <= 1 <= most
    if not told.interval:
        return SENTENCES["beyond" if is_beyond else "few"]
    low, high = told.interval
    is_wide = high >= WIDEST_SHOWN * low
    if is_beyond and not told.log.has_interval and (is_wide or low <= 1 <= high):
        return SENTENCES["wide_beyond"]
    return SENTENCES["wide" if is_wide else "interval"].format(interval=interval_text(low, high))


def time_text(report: Report) -> str:
    return "time" if report.metric == "latency_ns" else metric_text(report.metric)
