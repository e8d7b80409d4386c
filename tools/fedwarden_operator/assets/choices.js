// The reader's choices outlast a reload, in the tab's entry of the browser's history.

const CONTROLS = { search: "value", order: "value", tall: "checked" };

/** It writes only changes, since browsers limit how often a page may. */
function remember() {
  const controls = Object.fromEntries(Object.entries(CONTROLS).map(([id, key]) => [id, $(id)[key]]));
  const { rows, ...choices } = chosen, state = JSON.stringify({ federation: known.federation, choices, controls });
  if (known.rounds.length && state !== history.state) history.replaceState(state, "");
}

function recall() {
  const { federation, choices, controls } = JSON.parse(history.state) ?? {};
  if (federation !== known.federation || !known.clients.has(choices.client)) return;
  for (const [id, key] of Object.entries(CONTROLS)) $(id)[key] = controls[id];
  Object.assign(chosen, choices, { rows: sortedIds() });
  if (!plottable().some(([key]) => key === chosen.figure)) chosen.figure = PLOTTED[0][0];
}
