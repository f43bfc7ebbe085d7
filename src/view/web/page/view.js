// What the reader has chosen. It lives in the URL's fragment, so each change is a step of Back.

// Browsers refuse to change the URL as often as a key repeats.
const WRITE_DELAY = 250;

/** @typedef {Record<string, string | string[] | undefined>} Changes an empty one restores the default */

export class View {
  /** @param {() => void} onChange */
  constructor(onChange) {
    this.onChange = onChange;
    this.values = new URLSearchParams(location.hash.slice(1));
    this.gesture = "";
    this.timer = 0;
    /** @type {Record<string, string>} what each part of the page was last made from */
    this.made = {};
    onhashchange = () => {
      clearTimeout(this.timer);
      Object.assign(this, { values: new URLSearchParams(location.hash.slice(1)), gesture: "", timer: 0 });
      onChange();
    };
  }

  /** @param {string} key */
  get(key) {
    return this.values.get(key) ?? "";
  }

  /** @param {string} key */
  list(key) {
    return this.values.getAll(key);
  }

  /**
   * The whole numbers under a key.
   * @param {string} key
   */
  numbers(key) {
    return (this.get(key).match(/\d+/g) ?? []).map(Number);
  }

  /**
   * @param {Changes} changes
   * @param {string} gesture such as typing. Changes in a row that have the same make one step.
   */
  change(changes, gesture = "") {
    const before = String(this.values), continues = gesture && gesture === this.gesture;
    if (!continues) this.flush();
    for (const [key, value] of Object.entries(changes)) {
      if (value && typeof value === "string") {
        this.values.set(key, value);
        continue;
      }
      this.values.delete(key);
      for (const each of value ?? []) this.values.append(key, each);
    }
    if (String(this.values) !== before) {
      if (continues) this.timer ||= setTimeout(() => this.flush(), WRITE_DELAY);
      else history.pushState(null, "", `#${this.values}`);
      this.gesture = gesture;
    }
    this.onChange();
  }

  flush() {
    if (this.timer) history.replaceState(null, "", `#${this.values}`);
    clearTimeout(this.timer);
    this.timer = 0;
  }

  /**
   * Whether a part has to be made anew.
   * @param {string} part @param {string[]} keys
   */
  isStale(part, ...keys) {
    const before = this.made[part];
    this.made[part] = JSON.stringify(keys.map(key => this.list(key)));
    return this.made[part] !== before;
  }
}
