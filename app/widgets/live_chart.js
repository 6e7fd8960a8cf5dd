// st.plotly_chart rebuilds its element whenever the data changes, which loses the user's zoom. Plotly.react keeps it.

function loadPlotly(url) {
  return (window.dflashLensPlotly ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { src: url });
    script.onload = () => resolve(window.Plotly);
    script.onerror = (error) => (delete window.dflashLensPlotly, reject(error));
    document.head.append(script);
  }));
}

export default function ({ data, parentElement }) {
  const chart = parentElement.querySelector(".live-chart");
  const figure = JSON.parse(data.figure);
  const theme = getComputedStyle(chart);
  chart.style.height = `${figure.layout.height}px`;
  figure.layout.font = { color: theme.getPropertyValue("--st-text-color"), family: theme.getPropertyValue("--st-font") };
  figure.layout.uirevision = data.revision;
  const options = { responsive: true, displaylogo: false, modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]] };
  loadPlotly(data.plotly).then((Plotly) => {
    // A tab in the background gets no frames, so it draws only the newest figure, when it is looked at again.
    cancelAnimationFrame(chart.nextFrame);
    chart.nextFrame = requestAnimationFrame(() => Plotly.react(chart, figure.data, figure.layout, options));
  });
}
