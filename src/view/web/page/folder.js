// A folder of source files that the reader has opened. Nothing of it leaves the browser.

const SIZE_LIMIT = 64 << 20;

export class Folder {
  /** @param {File[]} files */
  constructor(files) {
    /** @type {Map<string, File[]>} */
    this.byName = new Map();
    for (const file of files) if (!this.byName.get(file.name)?.push(file)) this.byName.set(file.name, [file]);
  }

  /**
   * Reads the file whose path ends most like one from another machine. Fails if none does, or several.
   * @param {string} path
   */
  async read(path) {
    const parts = path.split("/").reverse();
    const found = (this.byName.get(parts[0]) ?? []).map(file => {
      const own = (file.webkitRelativePath || file.name).split("/").reverse();
      const likeness = own.findIndex((part, i) => part !== parts[i]);
      // Of equals, that with the fewest other folders is meant.
      return { file, score: likeness < 0 ? own.length + 1 : likeness + 1 / (1 + own.length - likeness) };
    }).sort((a, b) => b.score - a.score);
    if (!found.length) throw new Error(`The folder has no ${parts[0]}.`);
    const [{ file, score }] = found;
    if (found[1]?.score === score) throw new Error(`The folder has several files named ${file.name}; open a smaller one.`);
    if (file.size > SIZE_LIMIT) throw new Error(`${file.name} is larger than ${SIZE_LIMIT >> 20} MiB.`);
    return { path: file.webkitRelativePath, lines: ["", ...(await file.text()).split(/\r?\n/)] };
  }
}
