// A control for each option that the server declares.
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

// Options that are best tried by sliding. Strength goes by its logarithm.
const SLIDERS = {
  strength: { min: -2, max: 2, step: 0.05, to: Math.log10, from: (place) => Number((10 ** place).toPrecision(2)) },
  gamma: { min: 0.5, max: 3, step: 0.1, to: Number, from: Number },
  plane: { min: -1, max: 1, step: 1, unset: "all", to: (value) => (value === "all" ? -1 : value), from: (place) => (place < 0 ? null : Number(place)) },
};

export class Control {
  constructor({ name, label, help, kind, choices }, changed) {
    const slider = SLIDERS[name], type = slider ? "range" : kind;
    const input = choices ? make("select") : make("input", { type, step: slider?.step ?? "any" });
    if (choices) input.append(...choices.map((choice) => new Option(choice === "" ? "automatic" : choice, choice)));
    else if (slider) Object.assign(input, { min: slider.min, max: slider.max });
    else input.placeholder = "automatic";
    const output = slider && make("output");
    input.id = name;
    this.row = make("label", { title: help });
    this.row.append(label, input, ...(output ? [output] : []));
    Object.assign(this, { name, input, output, slider, choices });
    input[slider ? "oninput" : "onchange"] = () => {
      this.value = this.#read();
      changed(this);
    };
  }

  // The value is kept apart from the input, whose steps would round a saved one.
  #value = null;

  get value() {
    return this.#value;
  }

  set value(value) {
    this.#value = value;
    if (this.input.type === "checkbox") this.input.checked = Boolean(value);
    else this.input.value = this.slider ? this.slider.to(value ?? this.slider.unset ?? 1) : (value ?? "");
    if (this.output) this.output.textContent = value ?? this.slider.unset ?? 1;
  }

  #read() {
    const { input, slider, choices } = this;
    if (choices) return choices[input.selectedIndex];
    if (slider) return slider.from(input.value);
    if (input.type === "checkbox") return input.checked;
    return input.value === "" ? null : input.type === "number" ? input.valueAsNumber : input.value;
  }
}

export const valuesOf = (controls) => Object.fromEntries(controls.map(({ name, value }) => [name, value]));

export function fillSelect(select, entries) {
  const chosen = select.value, signature = JSON.stringify(entries);
  if (select.dataset.signature === signature) return;
  select.dataset.signature = signature;
  select.replaceChildren(...entries.map(([value, text]) => new Option(text, value)));
  choose(select, chosen);
}

// Whether there is such an option.
export function choose(select, value) {
  const known = [...select.options].some((option) => option.value === value);
  if (known) select.value = value;
  return known;
}
