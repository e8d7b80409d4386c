// What the page was told, and what the reader has chosen. Ids are keys of Maps, never of objects.

const given = JSON.parse($("data").textContent);
const notes = new Map(given.notes);
const byId = new Intl.Collator("en", { numeric: true }).compare;
const PLOTTED = [["reputation", "Reputation"], ["share", "Share of the model"]];
let known, chosen;

function forget() {
  known = null;
  chosen = { client: null, round: null, figure: "reputation", metric: null, rows: [], zoom: null, charts: {} };
}

/** Take in a view from view.py, whose rounds follow those that are known. */
function absorb(view) {
  const begun = known?.rounds.length > 0;
  known = {
    ...view,
    rounds: [...(known?.rounds ?? []), ...view.rounds.map(roundOf)].filter(({ number }) => number >= view.first),
    clients: new Map(view.clients.map((each) => [each.id, each])),
    training: new Map(view.training.map(([id, accuracy]) => [id, { accuracy }])),
  };
  // Once there is a map, only the reader moves its rows or its choice.
  chosen.rows = [...new Set([...(begun ? chosen.rows : []), ...sortedIds()])].filter((id) => known.clients.has(id));
  if (!begun || !known.clients.has(chosen.client)) choose(view.opening);
  if (!begun) recall();
  if (!roundAt(chosen.round)) choose(chosen.client);
  if (chosen.zoom && !chosen.zoom.some(roundAt)) chosen.zoom = null;
}

function roundOf(round) {
  const verdictOf = ([id, outcome, text, reputation, share, values, rare]) => (
    [id, { outcome, text, reputation, share, values, reasons: [], deciding: [], applied: {}, others: {}, byClass: [], ...rare }]
  );
  return { ...round, verdicts: new Map(round.verdicts.map(verdictOf)) };
}

function choose(client, round = null) {
  const wanted = round ?? known.clients.get(client)?.focus;
  Object.assign(chosen, { client, round: (roundAt(wanted) ?? known.rounds.at(-1))?.number ?? null });
}

function roundAt(number) {
  return known.rounds.find((round) => round.number === number);
}

/** A round's `number` is the store's count of reviews. Readers get the workers' count. */
function stretchAt(review) {
  return known.stretches.find(({ last }) => review <= last) ?? known.stretches.at(-1);
}

function roundName(review) {
  const { first, number, note } = stretchAt(review);
  return `${number + review - first}${note}`;
}

/** The place and the label of each tick on an axis of rounds that is `pixels` long. */
function roundTicks(from, to, pixels) {
  const steps = [0, 1, 2, 3, 4, 5, 6].flatMap((power) => [1, 2, 5].map((digit) => digit * 10 ** power));
  const step = steps.find((each) => (each * Math.max(pixels, 100)) / (to + 1 - from) >= 44), ticks = [];
  for (const { first, last, number } of known.stretches) {
    const shift = first - number;
    for (let label = Math.ceil((Math.max(first, from) - shift) / step) * step; label + shift <= Math.min(last, to); label += step) {
      if (label + shift - (ticks.at(-1)?.[0] ?? -Infinity) > 0.7 * step) ticks.push([label + shift, String(label)]);
    }
  }
  return ticks;
}

function shownRounds() {
  return chosen.zoom ?? [known.rounds[0].number, known.rounds.at(-1).number];
}

function periodAt(client, { number }) {
  return client.periods.find(({ first, last }) => first <= number && number <= last);
}

function cellAt(client, round) {
  return round.verdicts.get(client.id) ?? periodAt(client, round) ?? known.noUpdate;
}

function sortedIds(order = $("order").value) {
  const first = order === "id" ? () => 0 : (a, b) => a.rank - b.rank;
  return [...known.clients.values()].sort((a, b) => first(a, b) || byId(a.id, b.id)).map(({ id }) => id);
}

const LETTERS = [..."abcdefghijklmnopqrstuvwxyz", "ae", "oe"], plainLetters = new Map();
const byLetter = new Intl.Collator("en", { sensitivity: "base" }).compare;

/** Without case and accents. Unicode cannot decompose ł or ø, but it sorts them as l and o. */
function bare(text) {
  return text.toUpperCase().toLowerCase().normalize("NFKD").replace(/\p{M}/gu, "").replace(/[^\0-\x7f]/gu, (letter) => {
    if (!plainLetters.has(letter)) plainLetters.set(letter, LETTERS.find((each) => !byLetter(each, letter)) ?? letter);
    return plainLetters.get(letter);
  });
}

/** The client that a search means: the one of just that name, or else the only match. */
function sought() {
  const text = $("search").value.trim(), found = matching(chosen.rows);
  const alike = found.filter((id) => bare(id) === bare(text));
  return known.clients.has(text) ? text : [alike, found].find(({ length }) => length === 1)?.[0];
}

/** Those with the searched text anywhere in their name, whatever its case and accents. */
function matching(ids) {
  const wanted = bare($("search").value.trim());
  return wanted ? ids.filter((id) => bare(nameOf(id)).includes(wanted)) : ids;
}

function fieldOf(round, name) {
  return round.unlisted[name] ?? known.schemas[round.schema][name];
}

function nameOf(id, shown = id) {
  return notes.has(id) ? `${shown} (${notes.get(id)})` : shown;
}

function labelOf(id) {
  return known.clients.get(id).label;
}
