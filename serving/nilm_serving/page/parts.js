// Names of sites, files, columns and appliances are users' text: they enter the page only as text nodes.
const OWN_NAMES = new Map([["always_on", "Always on"], ["unknown", "Unknown"], ["generation", "Generation"]]);

export const byId = (id) => document.getElementById(id);
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const sentence = (text) => capitalised(text).replace(/(?<!\.)$/, ".");
export const listed = (texts) => new Intl.ListFormat("en-GB").format(texts);
export const nameOf = (appliance) => OWN_NAMES.get(appliance) ?? appliance;

export const rounded = (value) => (value + 0).toLocaleString("en", { maximumSignificantDigits: 3 });
export const watts = (value) => `${Math.abs(value) < 10 ? rounded(value) : Math.round(value).toLocaleString("en")} W`;
export const energy = (wh) => (Math.abs(wh) >= 999.5 ? `${rounded(wh / 1000)} kWh` : `${rounded(wh)} Wh`);

/** Never rounds to 0% or 100% what is not. */
export function percent(share) {
  const whole = Math.round(100 * share);
  if (whole === 0 && share > 1e-9) return "<1%";
  return whole === 100 && share < 1 - 1e-9 ? ">99%" : `${whole}%`;
}

/** `kind` is a tag, with its classes after dots. */
export function element(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  made.append(...children);
  return made;
}

export const button = (text, onclick) => Object.assign(element("button", text), { type: "button", onclick });
export const bar = (value) => Object.assign(element("progress"), { value, ariaHidden: "true" });

export function say(id, text) {
  byId(id).textContent = text;
  byId(id).hidden = !text;
}

export function on(target, type, action) {
  target.addEventListener(type, (event) => {
    event.preventDefault();
    action(event);
  });
}

export function showCards(id, figures) {
  byId(id).replaceChildren(...figures.map(([name, value]) => element("div.card", name, element("b", value))));
}

/** A row is a list of cells, or of what goes in them. `ifEmpty` stands in place of no rows. */
export function showRows(id, rows, ifEmpty = "") {
  const cell = (content) => (content instanceof HTMLTableCellElement ? content : element("td", content));
  const shown = rows.length ? rows : [[Object.assign(element("td", ifEmpty), { colSpan: 9 })]];
  byId(id).tBodies[0].replaceChildren(...shown.map((row) => element("tr", ...row.map(cell))));
}

/** Gives each appliance the next of the reports' colours when it is first seen. */
export function palette({ reserved, numbered }) {
  const given = new Map(Object.entries(reserved));
  let next = 0;
  return (name) => given.get(name) ?? given.set(name, numbered[next++ % numbered.length]).get(name);
}

export function coloured(appliance, colourOf) {
  const chip = element("span.chip");
  chip.style.background = colourOf(appliance);
  return element("span", chip, nameOf(appliance));
}

/** `totals` are pairs of an appliance and its watt-hours. Generation has no share of what was used. */
export function showTotals(id, totals, colourOf) {
  const used = sum(totals.map(([, wh]) => Math.max(wh, 0)));
  const share = (wh) => (wh > 0 ? [percent(wh / used), bar(wh / used)] : ["", ""]);
  const ranked = totals.toSorted((one, other) => other[1] - one[1]);
  showRows(id, ranked.map(([name, wh]) => [coloured(name, colourOf), energy(wh), ...share(wh)]), "None yet");
}

/** The line that tells of a view's work. A new task ends the one before, so no old answer comes late. */
export class Status {
  #busy = Object.assign(element("div"), { role: "status" });
  #problem = Object.assign(element("div"), { role: "alert" });
  #task = new AbortController();

  constructor(id) {
    byId(id).append(this.#busy, this.#problem);
  }

  working(text, ...more) {
    const moving = Object.assign(element("progress"), { ariaHidden: "true" });
    this.#busy.replaceChildren(text && element("div.busy", moving, text, ...more));
    this.#problem.replaceChildren();
  }

  /** The service's messages have commands between backticks. */
  fail(message, retry) {
    const parts = message.split(/`(nilm [^`]*)`/).map((part, at) => (at % 2 ? element("code", part) : part));
    this.#busy.replaceChildren();
    this.#problem.replaceChildren(element("p.problem", ...parts, retry ? button("Try again", retry) : ""));
  }

  cancel() {
    this.#task.abort();
    this.working("");
  }

  /** `work` takes a signal, which aborts when its outcome is no longer wanted. */
  async run(text, work, { mayCancel = false } = {}) {
    this.cancel();
    const { signal } = (this.#task = new AbortController());
    this.working(text, mayCancel ? button("Cancel", () => this.cancel()) : "");
    try {
      await work(signal);
      if (!signal.aborted) this.working("");
    } catch (error) {
      if (!signal.aborted) this.fail(error.message, error.mayPass && (() => this.run(text, work, { mayCancel })));
    }
  }
}
