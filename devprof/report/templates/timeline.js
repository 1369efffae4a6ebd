// Shows the figures of the point that is under the pointer, or that the arrow keys have reached.
function setUpTimeline(section) {
  const readings = JSON.parse(section.querySelector("script").textContent).map(([text, x]) => ({ text, x }));
  const plot = section.querySelector(".plot");
  const cursor = section.querySelector(".cursor");
  const caption = section.querySelector(".reading");
  const peak = caption.textContent;
  let current = -1;

  function show(index) {
    current = Math.max(0, Math.min(readings.length - 1, index));
    cursor.hidden = false;
    cursor.style.left = `${readings[current].x}%`;
    caption.textContent = readings[current].text;
  }

  function hide() {
    cursor.hidden = true;
    caption.textContent = peak;
  }

  function follow(event) {
    const box = plot.getBoundingClientRect();
    const x = (100 * (event.clientX - box.left)) / box.width;
    const distances = readings.map((reading) => Math.abs(reading.x - x));
    show(distances.indexOf(Math.min(...distances)));
  }

  plot.addEventListener("pointerdown", follow);
  plot.addEventListener("pointermove", follow);
  plot.addEventListener("mouseleave", hide);
  plot.addEventListener("blur", hide);
  plot.addEventListener("keydown", (event) => {
    const index = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: readings.length }[event.key];
    if (index === undefined) return;
    event.preventDefault();
    show(index);
  });
}

document.querySelectorAll(".timeline").forEach(setUpTimeline);
