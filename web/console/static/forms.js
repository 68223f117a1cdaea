// Helps with forms: dates in the reader's zone, pickers that depend on others, and Back.
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function showInstants() {
  for (const input of all("[data-instant]")) {
    const instant = new Date(input.dataset.instant);
    if (isNaN(instant)) continue;
    const local = new Date(instant - instant.getTimezoneOffset() * 60_000).toISOString();
    input.defaultValue = local.replace(/(:00)?\.000Z|Z/, "");
  }
}

// Leaves only the valid options, and moves the choice to one of them if need be.
function offer(select, isValid) {
  if (!select) return;
  for (const option of select.options) option.hidden = option.disabled = !isValid(option);
  if (select.selectedOptions[0]?.disabled) select.value = all("option:enabled", select)[0]?.value;
}

function narrowPickers() {
  const { definition, mode, model, when_model, effort } = document.forms.change?.elements ?? {};
  const isOfDefinition = (option) =>
    !definition?.value || !option.dataset.of || option.dataset.of.split(" ").includes(definition.value);
  for (const select of [mode, model, when_model]) offer(select, isOfDefinition);
  const deciding = [model?.selectedOptions[0], mode?.selectedOptions[0], effort];
  const efforts = deciding.find((it) => it?.dataset.efforts)?.dataset.efforts.split(" ");
  // A loop's effort can be left as it is only if its new model supports that.
  const kept = model?.value && !mode?.value && effort?.dataset.now;
  offer(effort, ({ value }) => !efforts || !(value || kept) || efforts.includes(value || kept));
}

addEventListener("change", narrowPickers);
document.addEventListener("refreshed", () => (showInstants(), narrowPickers()));

addEventListener("formdata", ({ target, formData }) => {
  for (const { name, value } of all("[data-instant]", target)) {
    if (value) formData.set(name, new Date(value).toISOString());
  }
}, true);

addEventListener("submit", (submit) => {
  const { target: form, submitter } = submit;
  if (form.method === "post" && form.querySelector("[aria-busy]")) return submit.preventDefault();
  if (!submitter?.hasAttribute("data-download")) submitter?.setAttribute("aria-busy", "true");
  if (form.dataset.keep) {
    // This page's address takes what was typed, so that Back or a new login brings it back.
    const typed = new URLSearchParams(new FormData(form));
    typed.delete("csrf");
    history.replaceState(null, "", `${form.dataset.keep}?${typed}`);
  }
});

addEventListener("pageshow", ({ persisted }) => {
  all("[aria-busy]").forEach((button) => button.removeAttribute("aria-busy"));
  // After Back, a browser restores the filters that were typed, and not those of this list.
  if (persisted) all("form.filters").forEach((form) => form.reset());
});

addEventListener("click", (click) => {
  if (click.target.closest("[data-back]") && history.length > 1) {
    click.preventDefault();
    history.back();
  }
});

// The notice of a change stays, but a copied address does not claim one.
const address = new URL(location);
if (address.searchParams.has("done")) {
  address.searchParams.delete("done");
  history.replaceState(null, "", address);
}
showInstants();
narrowPickers();
