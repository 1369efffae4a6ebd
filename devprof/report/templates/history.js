for (const job of document.querySelectorAll(".job:has(.trends)")) {
  const { runs, statuses, causes, values } = JSON.parse(job.querySelector("script").textContent);
  const last = runs.length - 1;
  let shown = last;

  const show = (index) => {
    shown = Math.max(0, Math.min(last, index));
    job.querySelector(".night").textContent = [runs[shown], statuses[shown], causes[shown]].filter(Boolean).join(" · ");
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
