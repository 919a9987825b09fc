// Charts take their colours from the page and their width from their box, so both changes redraw.
const boxes = [...document.querySelectorAll(".chart")];
const views = [];

function theme() {
  const style = getComputedStyle(document.body);
  const [text, muted, line] = ["--text", "--muted", "--line"].map((name) => style.getPropertyValue(name));
  const guide = { labelColor: text, titleColor: muted, titleFontWeight: "normal", labelFontSize: 11 };
  return {
    background: "transparent",
    font: style.fontFamily,
    view: { stroke: null },
    text: { color: text },
    rule: { color: text },
    axis: { ...guide, gridColor: line, domainColor: line, tickColor: line, labelLimit: 190 },
    axisQuantitative: { tickCount: 5, labelSeparation: 8, labelOverlap: "greedy" },
    legend: {
      ...guide,
      orient: "bottom",
      columns: 3,
      labelLimit: 150,
      symbolBaseStrokeColor: text,
      layout: { bottom: { direction: "vertical", margin: 4, offset: 8 } },
    },
  };
}

async function drawAll() {
  delete document.body.dataset.drawn;
  const config = theme();
  for (const [index, box] of boxes.entries()) {
    views[index]?.finalize();
    const spec = { ...window.specs[index], width: box.clientWidth, autosize: { type: "fit-x", contains: "padding" } };
    const options = { config, mode: "vega-lite", renderer: "svg", actions: false };
    views[index] = await vegaEmbed(box, spec, options).catch(console.error);
    await new Promise((resume) => setTimeout(resume)); // Lets the page scroll meanwhile.
  }
  document.body.dataset.drawn = boxes.length;
}

let drawing = drawAll();
let width = innerWidth;
let pending;
function redraw() {
  clearTimeout(pending);
  pending = setTimeout(() => (drawing = drawing.then(drawAll)), 150);
}
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
addEventListener("resize", () => {
  if (width !== innerWidth) redraw(); // Phones change height as they scroll.
  width = innerWidth;
});
