"use strict";
// Making and placing elements. Users' text only ever becomes a text node or an attribute's value.

const $ = (id) => document.getElementById(id);

/** `kind` is a tag with any classes, such as "p.note". Children that are false are left out. */
function element(kind, ...children) {
  const [tag, ...classes] = kind.split("."), made = document.createElement(tag);
  if (classes.length) made.className = classes.join(" ");
  made.append(...children.filter(Boolean));
  return made;
}

function styled(node, style) {
  Object.assign(node.style, style);
  return node;
}

function percent(share) {
  return `${100 * share}%`;
}

/** Replace only what differs, so that selected text and open lists outlast a new round. */
function put(parent, ...children) {
  const wanted = children.filter(Boolean).map((child) => (child instanceof Node ? child : new Text(child)));
  const present = [...parent.childNodes];
  wanted.forEach((node, place) => {
    const old = present[place];
    if (!old) parent.append(node);
    else if (old.cloneNode().isEqualNode(node.cloneNode())) put(old, ...node.childNodes);
    else old.replaceWith(node);
  });
  for (const extra of present.slice(wanted.length)) extra.remove();
}

function fill(select, options, value) {
  put(select, ...options.map(([key, label]) => new Option(label, key)));
  if (select.value !== String(value)) select.value = value;
}

function swatch(outcome) {
  return element(`span.swatch.${outcome}`);
}

function showTip(children, { clientX, clientY }) {
  const tip = $("tip");
  put(tip, ...children);
  tip.hidden = false;
  const place = (at, size, room) => Math.max(4, at + 14 + size > room ? at - 14 - size : at + 14);
  tip.style.left = `${place(clientX, tip.offsetWidth, innerWidth)}px`;
  tip.style.top = `${place(clientY, tip.offsetHeight, innerHeight)}px`;
}

function hideTip() {
  $("tip").hidden = true;
}

function numberText(value) {
  return typeof value === "number" ? String(Number(value.toPrecision(3))) : value ?? "not finite";
}
