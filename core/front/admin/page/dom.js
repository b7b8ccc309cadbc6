// Building elements and writing numbers. Strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);

  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

// Leaves alone what has not changed, so that a selection or an open menu survives.
export function update(parent, children) {
  children.forEach((child, index) => {
    const old = parent.childNodes[index];

    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) return;
    else if (child.children?.length && old.cloneNode().isEqualNode(child.cloneNode())) {
      update(old, [...child.childNodes]);
    } else old.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const compact = (value) => COMPACT.format(value);
export const percent = (part, whole) => `${whole ? Math.round((100 * part) / whole) : 0}%`;

export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  const scaled = value / 1024 ** power;

  return `${scaled.toFixed(power && scaled < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(ms) {
  const units = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000], ["s", 1000]];
  const [name, size] = units.find(([, unit]) => ms >= unit) ?? ["ms", 1];

  return `${Number((ms / size).toPrecision(3))} ${name}`;
}
