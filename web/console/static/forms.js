const all = (selector) => [...document.querySelectorAll(selector)];

for (const input of all("[data-instant]")) {
  const field = input.form.elements[input.dataset.instant];
  const given = new Date(field.value);
  if (!isNaN(given)) input.valueAsNumber = given - given.getTimezoneOffset() * 60_000;
  input.addEventListener("change", () => (field.value = input.value && new Date(input.value).toISOString()));
}
for (const link of all("[data-back]")) {
  link.addEventListener("click", (click) => {
    if (history.length < 2) return;
    click.preventDefault();
    history.back();
  });
}
addEventListener("submit", (submit) => submit.submitter?.setAttribute("aria-busy", "true"));
addEventListener("pageshow", () => all("[aria-busy]").forEach((button) => button.removeAttribute("aria-busy")));

// The notice stays, but a copied address does not claim a change.
addEventListener("load", () => {
  if (location.hash === "#applied") history.replaceState(null, "", location.pathname);
});
