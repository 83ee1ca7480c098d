"use strict";
const root = document.documentElement;

// Inside Airflow's frame the page follows Airflow's theme, and by itself the system's.
if (parent !== window) {
  const outer = parent.document.documentElement;
  const follow = () => (root.className = outer.classList.contains("dark") ? "dark" : "light");
  new MutationObserver(follow).observe(outer, { attributeFilter: ["class"] });
  follow();

  // The frame may not lead Airflow's window elsewhere, so a link of that window does.
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[target=_top]");
    if (!link) return;
    event.preventDefault();
    const target = event.ctrlKey || event.metaKey || event.shiftKey ? "_blank" : "";
    Object.assign(parent.document.createElement("a"), { href: link.href, target }).click();
  });
}

// The element `live` is renewed from its data-source, or else from the same element of this page.
async function refresh() {
  const live = document.getElementById("live");
  if (!live) return;
  try {
    if (!document.hidden) {
      const answer = await fetch(live.dataset.source ?? location.href);
      if (answer.status === 401) location.reload(); // which leads to the login
      if (!answer.ok) throw new Error(answer.statusText);
      const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
      const html = (fresh.getElementById("live") ?? fresh.body).innerHTML; // the server escaped it
      if (html !== live.innerHTML) live.innerHTML = html;
      if (document.getElementById("awaited") && (await fetch(location.href)).ok) location.reload();
    }
  } catch (error) {
    live.textContent = `The running jobs cannot be shown: ${error.message}`;
  }
  setTimeout(refresh, 2000);
}
setTimeout(refresh, 2000);
