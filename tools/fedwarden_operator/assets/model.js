// What the page was told, and what the reader has chosen. Ids are keys of Maps, never of objects.

const given = JSON.parse($("data").textContent);
const notes = new Map(given.notes);
const byId = new Intl.Collator("en", { numeric: true }).compare;
const PLOTTED = [["reputation", "Reputation"], ["share", "Share of the model"]];
let known, chosen;

function forget() {
  known = null;
  chosen = { client: null, round: null, figure: "reputation", metric: null, rows: [], zoom: null };
}

/** Take in a view from view.py, whose rounds follow those that are known. */
function absorb(view) {
  const begun = known?.rounds.length > 0;
  known = {
    ...view,
    rounds: [...(known?.rounds ?? []), ...view.rounds.map(roundOf)].filter(({ number }) => number >= view.first),
    clients: new Map(view.clients.map((each) => [each.id, each])),
    training: new Map(view.training.map(([id, round, accuracy]) => [id, { round, accuracy }])),
  };
  // Once there is a map, only the reader moves its rows or its choice.
  chosen.rows = [...new Set([...(begun ? chosen.rows : []), ...sortedIds()])].filter((id) => known.clients.has(id));
  if (!begun || !known.clients.has(chosen.client)) choose(view.opening);
  if (!roundAt(chosen.round)) choose(chosen.client);
}

function roundOf(round) {
  const verdictOf = ([id, outcome, text, reputation, share, values, rare]) => (
    [id, { outcome, text, reputation, share, values, reasons: [], deciding: [], others: {}, byClass: [], ...rare }]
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

/** Those with the searched text anywhere in their name, whatever its case and accents. */
function matching(ids) {
  const bare = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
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
