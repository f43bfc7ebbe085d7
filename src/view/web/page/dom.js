// Elements and canvases. Names reach the page as text nodes, never as markup.

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLInputElement & HTMLCanvasElement & HTMLDialogElement} */ (
    document.getElementById(id));
}

/** @param {string} tag @param {object} properties @param {(Node | string)[]} children */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** @param {string} colour */
export function swatch(colour) {
  return element("i", { style: `background: ${colour}` });
}

/** @param {HTMLElement} button @param {boolean} isPressed */
export function setPressed(button, isPressed) {
  button.setAttribute("aria-pressed", String(isPressed));
}

/**
 * Copies an element's text. It stays selected, for a browser that forbids that.
 * @param {HTMLElement} holder
 */
export function copy(holder) {
  getSelection()?.selectAllChildren(holder);
  document.execCommand("copy");
}

/** @param {string} name of a CSS variable */
export function themed(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/**
 * Clears a canvas, and lets it be drawn on in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 */
export function penFor(canvas) {
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.textBaseline = "middle";
  return pen;
}

/**
 * Shows the tooltip beside the pointer, or without one hides it.
 * @param {MouseEvent} [pointer]
 */
export function tip(pointer, heading = "", text = "") {
  const box = byId("tip");
  box.hidden = !pointer;
  if (!pointer) return;
  box.replaceChildren(element("b", {}, heading), text);
  box.style.left = "0";
  box.style.top = `${Math.min(pointer.clientY + 18, innerHeight - box.offsetHeight)}px`;
  box.style.left = `${Math.min(pointer.clientX + 12, innerWidth - box.offsetWidth - 8)}px`;
}
