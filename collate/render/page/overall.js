"use strict";
// The overall ratios and the headline, for what the filter leaves. This follows overall.py and
// headline.py, and a test holds them to the same answers.
const halfOf = (log) => Math.max(Math.hypot(...[...log.noise].map(([, part]) => part)), log.least ?? 0);
const boundsOf = (log) => [Math.exp(log.value - halfOf(log)), Math.exp(log.value + halfOf(log))];

function weightedSum(terms, least) {
  const noise = new Map();
  let value = 0, reach = 0;
  for (const [log, weight] of terms) {
    value += weight * log.value;
    reach += Math.abs(weight) * (log.reach ?? Infinity);
    for (const [source, part] of log.noise) noise.set(source, (noise.get(source) ?? 0) + weight * part);
  }
  return { value, noise, least, reach, has_interval: terms.every(([log]) => log.has_interval) };
}

function intervalOf(log) {
  if (log.has_interval) return boundsOf(log);
  return log.reach < Infinity ? [Math.exp(log.value - log.reach), Math.exp(log.value + log.reach)] : null;
}

const logOf = (line, column) => line.cells[column.index].log;
const meanOf = (logs) => weightedSum(logs.map((own) => [own, 1 / logs.length]), Math.hypot(...logs.map(halfOf)) / logs.length);
const gapOf = (ours, theirs) => weightedSum([[ours, 1], [theirs, -1]], Math.abs(halfOf(ours) - halfOf(theirs)));

function verdictOn(gap, margin) {
  const [low, high] = boundsOf(gap);
  if (1 / (1 + margin) <= low && high <= 1 + margin) return "same";
  return high < 1 ? "faster" : "unclear";
}

function overallOf(view) {
  const entrants = view.columns.filter((column) => view.lines.some((line) => logOf(line, column)));
  const lines = view.lines.filter((line) => entrants.every((column) => logOf(line, column)));
  if (entrants.length < 2 || !lines.length) return { entrants, lines: [], means: [] };
  const means = entrants.map((column) => {
    const logs = lines.map((line) => logOf(line, column));
    const log = meanOf(logs);
    const interval = column.index === view.anchor ? null : intervalOf(log);
    return { column, log, interval, ratio: Math.exp(log.value), marks: logs.flatMap((own) => own.marks) };
  }).sort((a, b) => a.log.value - b.log.value);
  const found = verdictOf(means, lines, view.margin);
  for (const rival of { fastest: means.slice(1), same: [found.rival] }[found.verdict] ?? []) {
    const pair = [means[0].column, rival.column], shared = view.lines.filter((line) => pair.every((column) => logOf(line, column)));
    const gap = gapOf(...pair.map((column) => meanOf(shared.map((line) => logOf(line, column)))));
    const holds = found.verdict === "fastest" ? gap.value < 0 : verdictOn(gap, view.margin) === "same";
    if (shared.length > lines.length && !holds) return { entrants, lines, means, rival, verdict: "depends", pairRatio: Math.exp(gap.value) };
  }
  return { entrants, lines, means, ...found };
}

function verdictOf([first, ...others], lines, margin) {
  if (lines.some((line) => line.no_winner === "math tiers differ")) return { verdict: "tiers", rival: others[0] };
  if (lines.every((line) => line.winner === first.column.index)) return { verdict: "fastest", rival: others[0] };
  const isClose = (mean) => lines.length === 1 && lines[0].close.includes(mean.column.index);
  if (isClose(first) && others.some(isClose)) {
    return { verdict: lines[0].no_winner === "tie" ? "same" : "unclear", rival: others.find(isClose) };
  }
  const verdicts = others.map(({ log }) => verdictOn(gapOf(first.log, log), margin));
  const verdict = ["unclear", "same"].find((own) => verdicts.includes(own));
  return verdict ? { verdict, rival: others[verdicts.indexOf(verdict)] } : { verdict: "fastest", rival: others[0] };
}

const sentence = (name, words) => DATA.sentences[name].replace(/\{(\w+)\}/g, (_, key) => words[key]);
const winsOf = (view, column) => view.lines.filter((line) => line.winner === column.index).length;
const hasATime = (view, column) => view.lines.some((line) => line.cells[column.index].median_ns);

// What is said of some contenders need not hold for all, so it names those that are hidden.
function answerOf(view) {
  const hidden = view.allColumns.filter((column) => !view.columns.includes(column)).map((column) => column.name);
  const headline = headlineOf(view, overallOf(view));
  if (!hidden.length) return headline;
  if (view.columns.length === 1) return `Only ${view.columns[0].name} is shown, so there is nothing to compare.`;
  return `Without ${hidden.length > 3 ? `the ${hidden.length} hidden contenders` : listed(hidden)}: ${headline}`;
}

function headlineOf(view, made) {
  if (!made.rival) {
    const sound = view.columns.filter((column) => view.lines.some((line) => line.cells[column.index].may_win));
    if (!sound.length) return sentence("none");
    const name = view.allColumns.length === 1 ? "alone" : sound.length === 1 ? "one" : made.entrants.length === 1 ? "unlike" : "disjoint";
    return sentence(name, { first: (made.entrants[0] ?? sound[0]).name });
  }
  const [first] = made.means, { rival } = made, total = view.lines.length;
  const told = first.column.index === view.anchor ? rival : first;
  const marks = DATA.marks.filter(([mark]) => told.marks.includes(mark)).map(([, text]) => text);
  const left = view.columns.filter((column) => !made.entrants.includes(column) && hasATime(view, column));
  const words = {
    first: first.column.name, rival: rival.column.name, rival_ratio: ratioText(rival.ratio),
    overall: total > 1 ? " overall" : "", margin: `${short(100 * view.margin)}%`, figure: figureOf(view, made, told),
    told: told.column.name, anchor: view.allColumns[view.anchor].name,
    marks: listed(marks), total, common: made.lines.length, wins: winsOf(view, first.column),
    left: listed(left.map((column) => column.name)), pair_ratio: ratioText(made.pairRatio ?? 1), time: view.time,
  };
  return [
    made.verdict === "fastest" && view.is_diff ? "faster" : made.verdict,
    ![first, rival].some((mean) => mean.column.index === view.anchor) && made.verdict !== "depends" && "next",
    total > 1 && made.verdict !== "depends" && (made.lines.length === total ? "mean" : "part"),
    total > 1 && words.wins && made.verdict === "fastest" && "wins",
    marks.length && "marks",
    ...DATA.total_marks.filter((mark) => [first, rival].some((mean) => mean.marks.includes(mark))),
    left.length && "left",
  ].filter(Boolean).map((name) => sentence(name, words)).join(" ");
}

function figureOf(view, made, told) {
  const isSure = made.verdict === "fastest";
  return sentence("figure", {
    who: isSure && told === made.means[0] ? "it" : told.column.name, ratio: ratioText(told.ratio),
    time: view.time, anchor: view.allColumns[view.anchor].name,
    surety: suretyOf(made, told),
  });
}

function suretyOf(made, told) {
  const [least, most] = boundsOf(told.log), isBeyond = made.verdict === "fastest" || least > 1 || most < 1;
  if (!told.interval) return sentence(isBeyond ? "beyond" : "few");
  const [low, high] = told.interval, isWide = high >= WIDEST_SHOWN * low;
  if (isBeyond && !told.log.has_interval && (isWide || (low <= 1 && 1 <= high))) return sentence("wide_beyond");
  return sentence(isWide ? "wide" : "interval", { interval: intervalText(low, high) });
}
