// The form. `programs` is generated, and stands before this: one, or one for each group.

let {model, isKnown, blocks, results} = programs[0]();

const sum = values => values.reduce((total, value) => total + value, 0);
const dot = (a, b) => sum(a.map((value, j) => value * b[j]));
const squares = values => values.map(value => value * value);
const times = (row, matrix) => matrix[0].map((_, j) => sum(row.map((v, i) => v * matrix[i][j])));
const largest = values => values.indexOf(Math.max(...values));
const logistic = logOdds => 1 / (1 + Math.exp(-logOdds));

function unit(values) {
  const length = Math.hypot(...values) || 1;
  return values.map(value => value / length);
}

// Intervals, as `Predictor` and `NewRowBounds` give them.

function degreesOfFreedom(row, variance, {sandwich, mixed, most}) {
  let df = most;
  if (sandwich) {
    const along = unit(times(row, sandwich.axes));
    let inverse = dot(squares(along), sandwich.inverse);
    if (sandwich.ratios) {
      const multiples = times(along, sandwich.multiples);
      const back = times(multiples, sandwich.directions);
      const ratio = dot(squares(unit(multiples)), sandwich.ratios);
      inverse *= ratio + sum(squares(along.map((v, j) => v - back[j]))) * (1 - ratio);
    }
    const unseen = sum(squares(along.slice(0, sandwich.unseen)));
    df = unseen > sandwich.mostUnseen ? NaN : Math.min(1 / Math.min(inverse, 1), most);
  }
  if (!mixed) return df;
  const fixed = times(row, mixed.fixed), along = unit(times(fixed, mixed.own));
  const share = sum(squares(fixed)) / (variance || Infinity);
  const inverse = sum(squares(mixed.changes.map(change => dot(times(along, change), along)))) / 2;
  return Math.min(df, 1 / (share ** 2 * inverse + (1 - share) ** 2 / mixed.residual));
}

// The table holds logarithms, at even steps of the root of 1 / df.
function criticalValue(df) {
  const logs = model.interval.critical, last = logs.length - 1;
  const j = Math.min(Math.floor(last / Math.sqrt(df)), last - 1);
  return Math.exp(logs[j] + (logs[j + 1] - logs[j]) * (last ** 2 / df - j ** 2) / (2 * j + 1));
}

// By linear predictor: a root of its variance, and its critical value. New levels add `added`.
function errorsOf(x, row) {
  const {roots, freedom, newLevels} = model.interval;
  const fresh = newLevels.map(terms => terms.filter(term => term.isNew(x)));
  const added = fresh.map(terms => sum(terms.map(({columns, covariance}) => {
    const z = columns.map(column => column(x));
    return Math.max(dot(times(z, covariance), z), 0);
  })));
  const spreads = roots.map(root => times(row, root));
  const reaches = spreads.map((spread, k) => criticalValue(Math.min(
    degreesOfFreedom(row, sum(squares(spread)), freedom[k]), ...fresh[k].map(term => term.df))));
  const errors = spreads.map((spread, k) => Math.sqrt(sum(squares(spread)) + added[k]));
  return {spreads, added, reaches, errors};
}

function meanBounds(scale, eta, reach) {
  // Under the inverse link the mean grows without bound as eta nears 0.
  const ends = [eta - reach, eta + reach].map(e => scale.isInverse && e * eta < 0 ? 0 * eta : e);
  return ends.map(end => scale.mean(null, [end])).sort((a, b) => a - b);
}

// Symmetric in each class's log-odds against all the others.
function classBounds({spreads, added, reaches}, eta, chances) {
  const mean = value => model.scales[0].mean(null, [value]);
  const slopes = model.intercepts && eta.map(own => (mean(own + 1e-4) - mean(own - 1e-4)) / 2e-4);
  return chances.map((p, k) => {
    const rest = sum(chances.filter((_, j) => j !== k));
    const gradient = eta.map((_, j) => slopes
      ? slopes[j] * ((j === k - 1) - (j === k)) / (p * rest)
      : j === k - 1 ? 1 : -chances[j + 1] / rest);
    const own = sum(gradient) ** 2 + (slopes ? 0 : sum(squares(gradient)));
    const error = Math.sqrt(sum(squares(times(gradient, spreads))) + added[0] * own);
    const reach = Math.max(...reaches) * error;
    return p * rest > 0 ? [-reach, reach].map(r => logistic(Math.log(p / rest) + r)) : [p, p];
  });
}

function validatedBounds(x, {ends, size}, mean) {
  return ends.map(end => Math.max(mean + end * size(x, [mean]), model.interval.floor));
}

function rowBounds(x, row, {errors, reaches}, mean, k) {
  const {noise, spreads, usual, normal, past, freedom} = model.interval;
  let error = errors[k] * reaches[k] / usual;
  if (Number.isNaN(error)) {
    // Where no residual shows the error of the fit, the noise of other rows stands in.
    const {axes, unseen} = freedom[k].sandwich;
    error = Math.hypot(errors[k], noise[k] * Math.hypot(...times(row, axes).slice(0, unseen)));
  }
  if (past(x)) return [NaN, NaN];
  if (!spreads[k]) return [-1, 1].map(sign => mean + sign * usual * Math.hypot(error, noise[k]));
  const size = Math.hypot(spreads[k].size(x, [mean]), error * usual / normal);
  return spreads[k].ends.map(end => mean + end * size);
}

// By output or class: the lower and the upper end.
function intervals(x, row, eta, means) {
  const {kind, validated, beyond} = model.interval, found = validated ? null : errorsOf(x, row);
  if (kind === "prediction") {
    return means.map((mean, k) => {
      const own = found ? rowBounds(x, row, found, mean, k) : validatedBounds(x, validated[k], mean);
      const others = beyond.filter(each => each.applies(x) > 0);
      const ends = [...own, ...others.flatMap(each => validatedBounds(x, each.spreads[k], mean))];
      const known = ends.filter(end => !Number.isNaN(end));
      return known.length ? [Math.min(...known), Math.max(...known)] : own;
    });
  }
  if (model.chances && eta.length > 1) return classBounds(found, eta, means);
  const each = eta.map((own, k) => meanBounds(model.scales[k], own, found.reaches[k] * found.errors[k]));
  return model.chances ? [[1 - each[0][1], 1 - each[0][0]], each[0]] : each;
}

// One case: its predictions, intervals, flags and parts.

function flagsOf(x, means, isBroken) {
  const flags = [], gaps = model.inputs.filter((_, j) => x[j] === null);
  const lacking = gaps.filter(input => !input.filled);
  if (lacking.length) return lacking.map(({name}) => ["missing", `Give a value for ${name}.`]);
  model.inputs.forEach(({name, range, hint}, j) => {
    if (range && x[j] !== null && (x[j] < range[0] || x[j] > range[1])) {
      flags.push(["extrapolation", `The model has seen ${name} only from ${hint}.`]);
    }
  });
  if (isBroken) flags.push(["extrapolation", "No training row combined the inputs in this way."]);
  if (model.isPositive && means[0] < 0) flags.push(["extrapolation", "A mean below 0 cannot be."]);
  if (model.interval?.past?.(x)) flags.push(["extrapolation", "This is after the last time seen."]);
  for (const {name, inputs, isNew} of model.categories) {
    if (isNew(x) && inputs.every(j => x[j] !== null)) {
      flags.push(["new-level", `The model has not seen this ${name}.`]);
    }
  }
  flags.push(...gaps.map(({name}) => ["filled", `The gap in ${name} is filled in.`]));
  if (Math.abs(means[0] / model.ceiling - 1) < 1e-12) {
    flags.push(["capped", "The prediction is held at the largest value seen."]);
  }
  return flags;
}

function predict(x) {
  const detail = blocks(x), means = results(x, detail);
  if (means.length < model.classes?.length) means.unshift(1 - means[0]);
  const row = model.columns ? model.columns.map(column => column(x)) : [];
  const [dependencies, tolerances] = model.constraints ?? [];
  const isBroken = dependencies && times(row, dependencies).some((v, j) => Math.abs(v) > tolerances[j]);
  const flags = flagsOf(x, means, isBroken);
  const parts = model.parts.map(part => ({
    label: part.inputs.map(labelOf).join(" with ") || model.labels.detail,
    values: part.values.map((value, k) => value(x) + sum(part.blocks.map(j => detail[j]?.[k] ?? 0))),
  }));
  let eta = model.base.map((base, k) => base + sum(parts.map(part => part.values[k])));
  if (!isKnown(x) || (isBroken && model.separated) || ![...eta, ...means].every(Number.isFinite)) {
    return {flags};
  }
  if (model.ceiling || model.isOrdered) {
    const held = means.map(mean => model.ceiling ? Math.log(mean) : mean);
    const values = held.map((own, k) => Math.abs(own - eta[k]) > 1e-8 * Math.abs(own) ? own - eta[k] : 0);
    parts.push({label: model.labels.held, values});
    eta = held;
  }
  if (model.intercepts) eta = model.intercepts.map(intercept => intercept + eta[0]);
  const chosen = means.length === 2 ? Number(means[1] >= model.threshold) : largest(means);
  return {flags, means, parts, chosen, bounds: model.interval && intervals(x, row, eta, means)};
}

// What an account is of: its scale, its base, and each part from its values by output.
function outcomeOf({means, chosen}, k) {
  const {scales, classes, base, intercepts} = model;
  const own = classes ? chosen : k;
  if (!model.chances) return [scales[own], base[own], values => values[own]];
  const step = Math.max(chosen, 1);
  if (intercepts) return [scales[step], base[0] + intercepts[step - 1], values => values[0]];
  if (classes.length === 2) return [scales[1], base[0], values => values[0]];
  const rival = largest(means.map((p, j) => j === chosen ? -1 : p));
  const lead = values => (values[chosen - 1] ?? 0) - (values[rival - 1] ?? 0);
  const subject = `${scales[chosen].subject} rather than ${classes[rival]}`;
  return [{...scales[chosen], subject}, lead(base), lead];
}

// The page. Users' words only ever become text nodes.

const form = document.getElementById("case-form");
const fields = model.inputs.map((_, j) => document.getElementById(`case-${j}`));

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function labelOf(j) {
  const shown = model.inputs[j].values ? fields[j].selectedOptions[0].text : fields[j].value;
  return `${model.inputs[j].name} = ${shown || "(missing)"}`;
}

function rounded(value, digits = 4) {
  const size = Math.abs(value), isFar = size >= 1e12 || (size && size < 1e-5);
  if (isFar && Number.isFinite(value)) return value.toExponential(digits - 1);
  const precision = size >= 10 ** digits ? {maximumFractionDigits: 0} : {maximumSignificantDigits: digits};
  return value.toLocaleString("en", precision);
}

function figure(scale, mean) {
  const value = scale.shown(null, [mean]);
  const chance = value < 0.001 ? "<0.1%" : value > 0.999 ? ">99.9%" : `${(100 * value).toFixed(1)}%`;
  return element("data", {value}, scale.isChance ? chance : rounded(value));
}

function answer({flags, means, bounds, chosen}) {
  const warnings = [...new Map(flags.map(([flag, text]) => [text, flag]))].map(
    ([text, flag]) => element("p", {className: "case-flag", title: flag}, text));
  if (!means) return [element("p", {}, element("strong", {}, "No prediction")), ...warnings];
  const {classes, interval, scales} = model;
  const lines = means.map((mean, k) => {
    const value = figure(scales[k], mean);
    const subject = classes ? classes[k] : scales[k].subject;
    const line = element("p", {className: "case-result"}, `${subject}: `);
    line.append(classes ? value : element("strong", {}, value));
    if (bounds && !bounds[k].some(Number.isNaN)) {
      const [low, high] = bounds[k].map(end => figure(scales[k], end));
      line.append(" ", element("span", {className: "small"}, "(", low, " to ", high, ")"));
    }
    return line;
  });
  if (classes) lines.unshift(element("p", {}, "Predicted: ", element("strong", {}, classes[chosen])));
  if (bounds?.some(ends => !ends.some(Number.isNaN))) {
    const meaning = classes ? "how sure the model is of each figure" : interval.kind === "prediction"
      ? "where a new case is expected to lie" : "how sure the model is; single cases vary more";
    const level = `${rounded(100 * interval.level)}%`;
    lines.push(element("p", {className: "small"}, `In brackets, a ${level} interval: ${meaning}.`));
  }
  return [...lines, ...warnings];
}

function account(found, k) {
  const [scale, base, pick] = outcomeOf(found, k);
  const steps = found.parts.map(({label, values}) => ({label, part: pick(values)})).filter(s => s.part);
  steps.sort((a, b) => Math.abs(b.part) - Math.abs(a.part));
  if (steps.length > model.mostSteps) {
    const rest = steps.splice(model.mostSteps - 1);
    steps.push({label: `${rest.length} smaller parts`, part: sum(rest.map(step => step.part))});
  }
  const etas = steps.reduce((known, {part}) => [...known, known.at(-1) + part], [base]);
  const means = etas.map(eta => scale.mean(null, [eta]));
  const reached = means.map(mean => scale.shown(null, [mean]));
  const low = Math.min(...reached), span = Math.max(...reached) - low || 1;

  function line(label, change, from, to) {
    const className = from === to ? "end" : reached[to] < reached[from] ? "down" : "up";
    const bar = element("i", {className});
    bar.style.left = `${98 * (Math.min(reached[from], reached[to]) - low) / span}%`;
    bar.style.width = `${98 * Math.abs(reached[to] - reached[from]) / span}%`;
    return [element("span", {}, label), change, element("span", {}, bar), figure(scale, means[to])];
  }

  const lines = steps.flatMap(({label, part}, j) => {
    const signed = (part > 0 ? "+" : "−") + rounded(Math.abs(part));
    const change = scale.rate ? `×${rounded(Math.exp(scale.rate * part))}` : signed;
    return line(label, element("data", {value: part, className: "case-part"}, change), j, j + 1);
  });
  const ends = [["base", 0], ["result", steps.length]].map(
    ([label, j]) => line(element("b", {}, label), element("span", {}), j, j));
  const caption = `The base is the model at the average of its training rows. Each line gives an
    input's ${scale.heading}, then the running result.`;
  return [
    element("h3", {}, `What makes up ${scale.subject}`),
    element("p", {className: "small"}, caption),
    element("div", {className: "case-steps"}, ...ends[0], ...lines, ...ends[1]),
  ];
}

function update() {
  const group = document.getElementById("case-group");
  if (group) ({model, isKnown, blocks, results} = programs[group.selectedIndex]());
  const found = predict(model.inputs.map(({values, unit}, j) => {
    if (values) return values[fields[j].selectedIndex];
    return Number.isNaN(fields[j].valueAsNumber) ? null : fields[j].valueAsNumber / unit;
  }));
  const shown = document.getElementById("case-answer");
  shown.replaceChildren(...answer(found));
  shown.classList.toggle("long", model.scales.length > 2);
  const accounts = found.means ? model.explained.flatMap(k => account(found, k)) : [];
  document.getElementById("case-parts").replaceChildren(...accounts);
}

function reset() {
  model.inputs.forEach(({values, start, unit}, j) => {
    fields[j][values ? "selectedIndex" : "valueAsNumber"] = start * unit;
  });
  update();
}

form.addEventListener("input", update);
form.addEventListener("submit", event => event.preventDefault());
document.getElementById("case-reset").addEventListener("click", reset);
reset();
form.hidden = false;
document.getElementById("case-wait").remove();
