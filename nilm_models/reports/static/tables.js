const PAGE_ROWS = 25;

// The reverse of `packing.pack`.
function unpack(text) {
  const packed = atob(text);
  const bytes = new Uint8Array(packed.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = packed.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

// Strings among the children become text, never markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const ENTITIES = { "&lt;": "<", "&gt;": ">", "&amp;": "&", "&#34;": '"', "&#37;": "%", "&#39;": "'", "&nbsp;": " " };
const unescaped = (html) => html.replace(/&(lt|gt|amp|#34|#37|#39|nbsp);/g, (entity) => ENTITIES[entity]);

// Rows are kept as the HTML that the template escaped: a hundred thousand as elements would stall the page.
function cellTexts(row) {
  return row.split("</td>").slice(0, -1).map((cell) => unescaped(cell.replace(/<[^>]*>/g, "")).trim());
}

const byName = new Intl.Collator("en", { numeric: true }).compare;
const asNumber = (text) => (/^[<>+-]?[\d,.]+%?$/.test(text) ? parseFloat(text.replace(/[<>,]/g, "")) : NaN);
const isBlank = (text) => text === "" || text === "–";

function sortRows(rows, column, direction) {
  rows.sort(({ cells: { [column]: a } }, { cells: { [column]: b } }) => {
    const difference = asNumber(a) - asNumber(b);
    return isBlank(a) - isBlank(b) || direction * (Number.isNaN(difference) ? byName(a, b) : difference);
  });
}

async function enliven(box) {
  const [heading, ...plain] = box.querySelectorAll("tr");
  const rest = box.dataset.rows ? (await unpack(box.dataset.rows)).split(/(?=<tr\b)/) : [];
  const rows = [...plain.map((row) => row.outerHTML), ...rest].map((html) => ({ html, cells: cellTexts(html) }));
  const body = element("tbody");
  box.querySelector("table").replaceChildren(element("thead", {}, heading), body);

  let first = 0;
  let found = rows;
  const button = (text, move) => element("button", { onclick: () => show(first + move) }, text);
  const [previous, next] = [button("Previous", -PAGE_ROWS), button("Next", PAGE_ROWS)];
  const status = element("output");
  const search = element("input", { type: "search", placeholder: "Search", oninput: find });
  search.ariaLabel = `Search the ${box.dataset.noun}`;
  const choices = [...heading.querySelectorAll("[data-choose]")].map((cell) => {
    const values = [...new Set(rows.map((row) => row.cells[cell.cellIndex]))].filter(Boolean).sort(byName);
    const options = [new Option(`${cell.textContent}: all`, ""), ...values.map((value) => new Option(value, value))];
    return { column: cell.cellIndex, select: element("select", { ariaLabel: cell.textContent, onchange: find }, ...options) };
  });

  function find() {
    const wanted = search.value.trim().toLowerCase();
    const chosen = choices.filter(({ select }) => select.value);
    found = rows.filter(({ cells }) =>
      chosen.every(({ column, select }) => cells[column] === select.value) &&
      (!wanted || cells.join(" ").toLowerCase().includes(wanted)));
    show(0);
  }

  function show(from) {
    first = from;
    const last = Math.min(first + PAGE_ROWS, found.length);
    body.innerHTML = found.slice(first, last).map((row) => row.html).join("");
    const [a, b, all] = [first + 1, last, found.length].map((number) => number.toLocaleString("en"));
    status.value = found.length ? `${a} to ${b} of ${all}` : `No ${box.dataset.noun} match`;
    previous.disabled = first === 0;
    next.disabled = last === found.length;
  }

  for (const cell of [...heading.cells].filter((cell) => cell.textContent)) {
    const onclick = () => {
      const order = cell.ariaSort === "descending" ? "ascending" : "descending";
      for (const other of heading.cells) other.ariaSort = other === cell ? order : null;
      sortRows(rows, cell.cellIndex, order === "ascending" ? 1 : -1);
      find();
    };
    cell.replaceChildren(element("button", { onclick }, cell.textContent));
  }
  if (rows.length > PAGE_ROWS || (choices.length && rows.length > 1)) {
    box.prepend(element("div", { className: "controls" }, search, ...choices.map(({ select }) => select)));
  }
  if (rows.length > PAGE_ROWS) box.append(element("div", { className: "controls" }, previous, next, status));
  show(0);
}
