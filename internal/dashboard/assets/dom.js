// Text reaches the page only as text nodes, through these or textContent.

/** @type {(id: string) => HTMLElement} */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {(tag: string, className: string, ...children: (Node | string)[]) => HTMLElement} */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/**
 * Leaves equal text alone, which keeps a selection and spares a layout.
 * @type {(node: Node, text: string) => void}
 */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/**
 * Keeps the choice if it is still on offer.
 * @type {(select: HTMLSelectElement, names: string[]) => void}
 */
export function setOptions(select, names) {
  if (names.length === select.length && names.every((name, i) => select.options[i].value === name)) return;
  const chosen = select.value;
  select.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
}

/**
 * Wraps a drawing function so that it runs only when its data has changed.
 * @template T
 * @param {(data: T) => void} draw
 * @returns {(data: T) => void}
 */
export function whenChanged(draw) {
  let drawn = "";
  return (data) => {
    const text = JSON.stringify(data);
    if (text !== drawn) draw(data);
    drawn = text;
  };
}
