const menu = document.getElementById("variant");
const DRAG_THRESHOLD = 8; // pixels

function showChosenVariant() {
  for (const element of document.querySelectorAll("[data-variant]")) {
    element.hidden = Number(element.dataset.variant) !== menu.selectedIndex;
  }
}

// The range input serves the keyboard. It takes no pointer, since it would jump to a finger that only means to scroll.
function makeSlider(pair) {
  const input = pair.querySelector("input");
  const draw = () => pair.style.setProperty("--split", `${input.value}%`);
  let start = null;
  let dragging = false;

  function follow(event) {
    const box = pair.getBoundingClientRect();
    input.value = (100 * (event.clientX - box.left)) / box.width;
    draw();
  }

  input.addEventListener("input", draw);
  window.addEventListener("pageshow", draw);
  pair.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    start = event;
    dragging = event.pointerType === "mouse";
    pair.setPointerCapture(event.pointerId);
    if (dragging) follow(event);
  });
  pair.addEventListener("pointermove", (event) => {
    if (!start) return;
    const across = Math.abs(event.clientX - start.clientX);
    dragging ||= across > Math.max(DRAG_THRESHOLD, Math.abs(event.clientY - start.clientY));
    if (dragging) follow(event);
  });
  for (const end of ["pointerup", "pointercancel"]) pair.addEventListener(end, () => (start = null));
}

document.querySelectorAll(".pair").forEach(makeSlider);
menu?.addEventListener("change", showChosenVariant);
window.addEventListener("pageshow", showChosenVariant); // after Back, the browser may have restored the menu
