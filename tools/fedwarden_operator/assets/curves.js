// The accuracy, and a figure of each client, by round.

function drawAccuracy() {
  const scored = known.rounds.filter((round) => known.training.get(round.request)?.accuracy != null);
  $("accuracy").parentNode.hidden = !scored.length;
  $("no-accuracy").hidden = scored.length > 0 || known.curves.length > 0;
  if (!scored.length) return;
  const mode = scored.length > 40 ? "lines" : "lines+markers";
  const drawn = known.rounds.filter((round) => scored.includes(round) || stretchAt(round.number).note);
  const traces = [{
    name: given.baseline.length ? "With the defence" : "Accuracy", mode, line: { color: BLUE },
    x: drawn.map((round) => round.number),
    y: drawn.map((round) => known.training.get(round.request)?.accuracy ?? null),
  }];
  if (given.baseline.length) {
    traces.push({ name: "Without", mode, x0: 1, dx: 1, y: given.baseline, line: { color: RED, dash: "dot" } });
  }
  draw($("accuracy"), traces, {
    height: 272, showlegend: traces.length > 1, ...byRound($("accuracy")),
    yaxis: axis("", { range: [0, 1.02], tickformat: ".0%" }),
  }, { tip: ({ x, y, data }) => [element("p", `${data.name}, round ${roundName(x)}: ${(100 * y).toFixed(1)}%`)] });
}

/** The key and the title of each figure that can be plotted. */
function plottable() {
  const ofRound = (round) => round.figures.map(([name]) => [`evidence ${name}`, fieldOf(round, name).title]);
  return [...PLOTTED, ...new Map(known.rounds.flatMap(ofRound))];
}

function drawCurves() {
  fill($("figure"), plottable(), chosen.figure);
  const columns = known.rounds.map((round) => round.figures.findIndex(([name]) => `evidence ${name}` === chosen.figure));
  // One trace for each group of clients, since hundreds of traces are slow to draw.
  const faint = Math.max(0.3, Math.min(0.7, 20 / known.clients.size));
  const groups = [
    { name: "Active", opacity: faint, line: { color: BLUE, width: 1 } },
    { name: "Not active", opacity: Math.min(1, 2 * faint), line: { color: RED, width: 1 } },
    { name: plain(labelOf(chosen.client)), line: { color: INK, width: 2.5 } },
  ].map((group) => ({ ...group, mode: "lines", x: [], y: [], customdata: [] }));
  for (const { id, active } of known.clients.values()) {
    const group = groups[id === chosen.client ? 2 : Number(!active)];
    const add = (x, y) => (group.x.push(x), group.y.push(y), group.customdata.push(id));
    known.rounds.forEach((round, i) => {
      const verdict = round.verdicts.get(id), value = verdict?.values[columns[i]] ?? verdict?.[chosen.figure];
      if (typeof value === "number") add(round.number, value);
    });
    add(null, null);
  }
  for (const group of groups) if (group.x.length <= 60) Object.assign(group, { mode: "lines+markers", marker: { size: 5 } });
  put($("reputation-note"), chosen.figure === "reputation" && known.reputationNote);
  draw($("curves"), groups.filter((group) => group.x.some((x) => x !== null)), {
    height: 266, showlegend: true, ...byRound($("curves")),
    yaxis: axis("", chosen.figure === "reputation" ? { range: [-0.02, 1.02] } : {}),
  }, {
    subject: chosen.figure,
    tip: ({ x, y, customdata }) => [heading(customdata, `, round ${roundName(x)}: ${numberText(y)}`)],
    click: ({ x, customdata }) => pick(customdata, x),
  });
}
