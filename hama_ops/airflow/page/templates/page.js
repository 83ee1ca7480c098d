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

async function refresh() {
  const jobs = document.getElementById("jobs");
  if (!jobs) return;
  try {
    if (!document.hidden) {
      const answer = await fetch(jobs.dataset.source);
      if (!answer.ok) throw new Error(answer.statusText);
      jobs.innerHTML = await answer.text(); // the server has escaped it
      if (document.getElementById("awaited") && (await fetch(location.href)).ok) location.reload();
    }
  } catch (error) {
    jobs.textContent = `The running jobs cannot be listed: ${error.message}`;
  }
  setTimeout(refresh, 2000);
}
setTimeout(refresh, 2000);
