// The flame graph. Names come from a board, so they only ever go into textContent and attributes.
const NARROWEST_SHARE = 0.002;
const NARROWEST_LABEL_PIXELS = 24;

function sizeText(bytes) {
  for (const [unit, scale] of [["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10]]) {
    const value = bytes / scale;
    if (value >= 1) return `${value.toFixed(value >= 10 ? 1 : 2)} ${unit}`;
  }
  return `${bytes} B`;
}

// `std::vector<int, std::allocator<int> >::resize` becomes `std::vector<…>::resize`.
function withoutTemplateArguments(name) {
  let short = "";
  let depth = 0;
  for (const character of name) {
    if (character === ">" && depth > 0) depth -= 1;
    if (depth === 0) short += character === "<" ? "<…" : character;
    if (character === "<") depth += 1;
  }
  return depth === 0 ? short : name;
}

// The frames, each after its caller. The first is the root.
function readFrames(data) {
  const frames = [];
  for (const [callerIndex, name, source, role, ...sizes] of data.frames) {
    const caller = frames[callerIndex];
    const depth = caller ? caller.depth + 1 : 0;
    const frame = { name: data.texts[name], source: data.texts[source], role, sizes, caller, depth, callees: [] };
    caller?.callees.push(frame);
    frames.push(frame);
  }
  return frames;
}

// A function that has several frames side by side gets the line in each label, as in `main:17`.
function label(frame) {
  const line = frame.source.match(/:\d+$/)?.[0];
  const hasNamesake = frame.caller?.callees.some((other) => other !== frame && other.name === frame.name);
  return withoutTemplateArguments(frame.name) + (line && hasNamesake ? line : "");
}

class FlameGraph {
  constructor(section) {
    this.part = (selector) => section.querySelector(selector);
    this.frames = readFrames(JSON.parse(this.part("script").textContent));
    this.root = this.zoomed = this.chosen = this.frames[0];
    this.area = this.part(".frames");
    this.search = this.part("input");
    this.switches = [...section.querySelectorAll(".switch button")];
    this.buttons = new Map();

    this.switches.forEach((button, index) => button.addEventListener("click", () => this.setMeasure(index)));
    this.part(".reset").addEventListener("click", () => this.zoom(this.root));
    this.search.addEventListener("input", () => this.draw());
    this.search.addEventListener("keydown", (event) => event.key === "Enter" && this.zoomToNextMatch());
    this.area.addEventListener("keydown", (event) => this.onKey(event));
    this.area.addEventListener("mouseleave", () => this.tell(this.chosen));
    addEventListener("resize", () => this.area.clientWidth !== this.pixels && this.draw());
    this.setMeasure(0);
  }

  size(frame) {
    return frame.sizes[this.measure];
  }

  withShare(bytes) {
    return `${sizeText(bytes)}, ${((100 * bytes) / this.size(this.root)).toFixed(1)}%`;
  }

  description(frame) {
    return `${frame.name}: ${this.withShare(this.size(frame))} ${frame.source}`.trim();
  }

  tell(frame) {
    this.part(".chosen b").textContent = withoutTemplateArguments(frame.name);
    this.part(".chosen .size").textContent = this.withShare(this.size(frame));
    this.part(".chosen .source").textContent = frame.source.split("/").at(-1);
  }

  setMeasure(index) {
    this.measure = index;
    this.switches.forEach((button, other) => button.setAttribute("aria-pressed", other === index));
    this.part(".caption").textContent = this.switches[index].dataset.caption;
    for (const frame of this.frames) frame.callees.sort((a, b) => this.size(b) - this.size(a));
    while (!this.size(this.zoomed)) this.zoomed = this.zoomed.caller;
    this.zoom(this.zoomed);
  }

  zoom(frame) {
    this.zoomed = this.chosen = frame;
    this.part(".reset").disabled = frame === this.root;
    this.draw();
  }

  // Marks every match, and keeps those that lie under no other, so that no byte counts twice.
  findMatches() {
    const wanted = this.search.value.trim().toLowerCase();
    this.matches = [];
    for (const frame of this.frames.slice(1)) {
      frame.isMatch = wanted !== "" && `${frame.name} ${frame.source}`.toLowerCase().includes(wanted);
      frame.isUnderMatch = frame.caller.isMatch || frame.caller.isUnderMatch;
      if (frame.isMatch && !frame.isUnderMatch && this.size(frame)) this.matches.push(frame);
    }
    this.matches.sort((a, b) => this.size(b) - this.size(a));
    this.part(".matches").textContent = wanted && this.matchesText();
  }

  matchesText() {
    const count = this.matches.length;
    if (!count) return "No match.";
    const bytes = this.matches.reduce((sum, frame) => sum + this.size(frame), 0);
    return `${count} ${count === 1 ? "match" : "matches"}: ${this.withShare(bytes)}. Enter zooms to each.`;
  }

  zoomToNextMatch() {
    if (!this.matches.length) return;
    this.zoom(this.matches[(this.matches.indexOf(this.zoomed) + 1) % this.matches.length]);
  }

  // `left` and `width` are shares of the graph's width.
  addButton(frame, left, width) {
    const button = document.createElement("button");
    button.type = "button";
    button.className = `role-${frame.role}`;
    button.classList.toggle("match", Boolean(frame.isMatch));
    button.classList.toggle("above", frame.depth < this.zoomed.depth);
    button.style.cssText = `left: ${100 * left}%; width: ${100 * width}%; --depth: ${frame.depth}`;
    if (width * this.pixels >= NARROWEST_LABEL_PIXELS) button.textContent = label(frame);
    button.title = button.ariaLabel = this.description(frame);
    button.tabIndex = -1;
    button.addEventListener("click", () => this.zoom(frame));
    button.addEventListener("mousemove", () => this.tell(frame));
    this.buttons.set(frame, button);
  }

  draw() {
    const hadFocus = this.area.contains(document.activeElement);
    this.pixels = this.area.clientWidth;
    this.findMatches();
    this.buttons.clear();
    for (let frame = this.zoomed.caller; frame; frame = frame.caller) this.addButton(frame, 0, 1);
    const whole = this.size(this.zoomed);
    const placed = [[this.zoomed, 0]];
    for (const [frame, left] of placed) {
      this.addButton(frame, left, this.size(frame) / whole);
      let next = left;
      for (const callee of frame.callees) {
        if (this.size(callee) / whole < NARROWEST_SHARE) break;
        placed.push([callee, next]);
        next += this.size(callee) / whole;
      }
    }
    this.area.style.setProperty("--rows", placed.at(-1)[0].depth + 1);
    this.area.replaceChildren(...this.buttons.values());
    this.choose(this.chosen, hadFocus);
  }

  // Only the chosen frame is a stop for the Tab key.
  choose(frame, focus) {
    this.buttons.get(this.chosen).tabIndex = -1;
    this.chosen = frame;
    this.buttons.get(frame).tabIndex = 0;
    if (focus) this.buttons.get(frame).focus();
    this.tell(frame);
  }

  onKey(event) {
    const row = [...this.buttons.keys()].filter((frame) => frame.depth === this.chosen.depth);
    const neighbours = {
      ArrowUp: this.chosen.caller,
      ArrowDown: this.chosen.callees.find((frame) => this.buttons.has(frame)),
      ArrowLeft: row[row.indexOf(this.chosen) - 1],
      ArrowRight: row[row.indexOf(this.chosen) + 1],
    };
    if (event.key in neighbours) this.choose(neighbours[event.key] ?? this.chosen, true);
    else if (event.key === "Escape") this.zoom(this.root);
    else if (event.key === "/") this.search.focus();
    else return;
    event.preventDefault();
  }
}

for (const section of document.querySelectorAll(".flame")) new FlameGraph(section);
