"use strict";
// The overall ratios and the headline, for what the filter leaves. This follows overall.py and
// headline.py, and a test holds them to the same answers.
const halfOf = (log) => Math.max(Math.hypot(...[...log.noise].map(([, part]) => part)), log.least ?? 0);
const boundsOf = (log) => [Math.exp(log.value - halfOf(log)), Math.exp(log.value + halfOf(log))];

function weightedSum(terms, least) {
  const noise = new Map();
  let value = 0;
  for (const [log, weight] of terms) {
    value += weight * log.value;
    for (const [source, part] of log.noise) noise.set(source, (noise.get(source) ?? 0) + weight * part);
  }
  return { value, noise, least, has_interval: terms.every(([log]) => log.has_interval) };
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
    const interval = log.has_interval && column.index !== view.anchor ? boundsOf(log) : null;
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

// The report's own contest stands, unless a hidden contender had a part in it.
function contestAmong(line, columns, margin) {
  const isShown = (index) => columns.some((column) => column.index === index);
  if ([line.winner ?? [], line.close].flat().every(isShown)) return line;
  const [best, ...rivals] = columns.filter((column) => logOf(line, column)).sort((a, b) => logOf(line, a).value - logOf(line, b).value);
  const verdicts = rivals.map((rival) => verdictOn(gapOf(logOf(line, best), logOf(line, rival)), margin));
  const winner = rivals.length && verdicts.every((own) => own === "faster") ? best.index : null;
  const why = !rivals.length ? "no contest" : verdicts.includes("unclear") ? "no clear winner" : "a tie";
  return { ...line, winner, why, close: [], no_winner: null };
}

const sentence = (name, words) => DATA.sentences[name].replace(/\{(\w+)\}/g, (_, key) => words[key]);
const winsOf = (view, column) => view.lines.filter((line) => line.winner === column.index).length;
const hasATime = (view, column, isSound) => view.lines.some(({ cells: { [column.index]: cell } }) => cell.median_ns && !(isSound && cell.fault));

function headlineOf(view, made) {
  if (!made.rival) {
    const sound = view.columns.filter((column) => hasATime(view, column, true));
    if (!sound.length) return sentence("none");
    if (view.allColumns.length === 1) return sentence("alone", { first: sound[0].name });
    const alone = made.entrants.length === 1 || sound.length === 1;
    return alone ? sentence("one", { first: (made.entrants[0] ?? sound[0]).name }) : sentence("disjoint");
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
    left.length && "left",
  ].filter(Boolean).map((name) => sentence(name, words)).join(" ");
}

function figureOf(view, made, told) {
  const [low, high] = boundsOf(told.log), isSure = made.verdict === "fastest";
  const unmeasured = low <= 1 && 1 <= high && !isSure ? "few" : "beyond";
  return sentence("figure", {
    who: isSure && told === made.means[0] ? "it" : told.column.name, ratio: ratioText(told.ratio),
    time: view.time, anchor: view.allColumns[view.anchor].name,
    surety: sentence(told.interval ? "interval" : unmeasured, { interval: intervalText(low, high) }),
  });
}
