// Shows the figures of the run that is under the pointer, or that the arrow keys have reached.
for (const job of document.querySelectorAll(".trend_charts")) {
  const { readings, values } = JSON.parse(job.querySelector("script").textContent);
  const last = readings.length - 1;
  let shown = last;

  const show = (index) => {
    shown = Math.max(0, Math.min(last, index));
    job.querySelector(".night").textContent = readings[shown];
    job.querySelectorAll("figure").forEach((figure, number) => {
      const value = values[number][shown];
      figure.querySelector("output").textContent = value === null ? "not known" : `${value.toLocaleString("en")} B`;
      const cursor = figure.querySelector(".cursor");
      cursor.hidden = false;
      cursor.style.left = `${last ? (100 * shown) / last : 50}%`;
    });
  };

  for (const plot of job.querySelectorAll(".plot")) {
    plot.addEventListener("pointermove", (event) => {
      const box = plot.getBoundingClientRect();
      show(Math.round((last * (event.clientX - box.left)) / box.width));
    });
  }
  job.querySelector(".trends").addEventListener("keydown", (event) => {
    const next = { ArrowLeft: shown - 1, ArrowRight: shown + 1, Home: 0, End: last }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    show(next);
  });
}
