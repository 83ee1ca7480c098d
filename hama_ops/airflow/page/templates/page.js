"use strict";
const root = document.documentElement;

// Inside Airflow's frame the page follows Airflow's theme, and by itself the system's.
if (parent !== window) {
  const outer = parent.document.documentElement;
  const follow = () => (root.className = outer.classList.contains("dark") ? "dark" : "light");
  new MutationObserver(follow).observe(outer, { attributeFilter: ["class"] });
  follow();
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
