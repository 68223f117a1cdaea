// Has Plotly draw each chart that charts.py describes, and draws it again when that changes.
const COLOURS = ["#5b74f0", "#12a594", "#e0901a", "#b05bd9", "#3aa4dc", "#7c9c1f", "#d9639b", "#8a93a3"];
const FORMATS = { count: [",~r", ",d"], dollars: ["$,~r", "$,.4~f"], share: [".0%", ".1%"], seconds: [",~r", ",.2f"] };
const drawn = new WeakMap();
const dark = matchMedia("(prefers-color-scheme: dark)");

// Plotly reads some HTML in its texts, and these names are the users'.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");

function traces({ unit, since, step, series }) {
  return series.map(([name, y], number) => {
    const color = COLOURS[number % COLOURS.length];
    const shape = ["count", "dollars"].includes(unit)
      ? { type: "bar", marker: { color } }
      : { mode: "lines+markers", line: { color, width: 2 }, marker: { size: 4 }, cliponaxis: false };
    const x = y.map((_, place) => new Date(since + place * step));
    return { name: plain(name), x, y, xperiod: step, xperiod0: x[0], ...shape };
  });
}

function layout({ unit, since, until, bands, series }, element) {
  const { color, backgroundColor, borderColor, fontFamily, caretColor: red } = getComputedStyle(element);
  const [tickformat, hoverformat] = FORMATS[unit];
  const axis = { gridcolor: borderColor, linecolor: borderColor, zeroline: false, automargin: true, fixedrange: true };
  const highest = Math.max(0, ...series.flatMap(([, values]) => values));
  const floor = { count: 4, share: 0.05 }[unit]; // or a quiet chart's axis would repeat its labels
  return {
    uirevision: "kept",
    font: { color, family: fontFamily, size: 11 },
    paper_bgcolor: backgroundColor,
    plot_bgcolor: backgroundColor,
    margin: { t: 20, r: 8, b: 24, l: 48 },
    barmode: "stack",
    hovermode: "x unified",
    hoverlabel: { bordercolor: borderColor },
    showlegend: series.length > 1 || series[0]?.[0] !== "all",
    legend: { orientation: "h", traceorder: "normal", x: 0, y: 0, yref: "container", yanchor: "bottom" },
    xaxis: {
      ...axis, type: "date", range: [new Date(since), new Date(until)], showgrid: false, nticks: 7,
      hoverformat: "%-d %b, %H:%M", tickformat: until - since > 2 * 86_400_000 ? "%-d %b" : "%H:%M",
    },
    yaxis: {
      ...axis, tickformat, hoverformat, nticks: 6, rangemode: "tozero", ticksuffix: unit === "seconds" ? " s" : "",
      ...(highest < floor && { autorangeoptions: { include: floor } }),
    },
    shapes: bands.map(([, began, ended]) => ({
      type: "rect", name: "incident", layer: "above", yref: "paper", y0: 0, y1: 1,
      x0: new Date(Math.max(began, since)), x1: new Date(Math.min(ended, until)),
      fillcolor: red, opacity: 0.15, line: { color: red, width: 2 },
    })),
    annotations: [...new Map(bands.toReversed().map((band) => [band[0], band])).values()].map(([model, , ended], row) => ({
      text: `${plain(model)} down`, x: new Date(Math.min(ended, until)), y: 1, yref: "paper",
      xanchor: "right", yanchor: "bottom", yshift: -14 * row, showarrow: false, font: { color: red },
    })),
  };
}

function draw() {
  for (const element of document.querySelectorAll("[data-chart]")) {
    const look = `${dark.matches} ${element.clientWidth} ${element.dataset.chart}`;
    if (drawn.get(element) === look) continue;
    drawn.set(element, look);
    const chart = JSON.parse(element.dataset.chart);
    const size = { width: element.clientWidth, height: element.clientHeight };
    Plotly.react(element.firstElementChild, traces(chart), { ...layout(chart, element), ...size }, { displayModeBar: false, showTips: false });
  }
}

// The script is large, so only a page that has a chart loads it.
let loading;
async function show() {
  if (!document.querySelector("[data-chart]")) return;
  loading ??= new Promise((onload) => {
    document.head.append(Object.assign(document.createElement("script"), { src: "/static/plotly/plotly.min.js", onload }));
  });
  await loading;
  draw();
}

document.addEventListener("refreshed", show);
dark.addEventListener("change", show);
addEventListener("resize", show);
show();
