// The view, kept after the # of the address so that it can be sent to a colleague.
// What is read from there is only compared with the page's data, or put in a field.

const address = new URLSearchParams(location.hash.slice(1));
let addressTimer = 0;

/** Keep some values in the address, and drop those that are empty. */
function remember(values) {
  for (const [name, value] of Object.entries(values)) {
    if (value === "" || value === undefined) address.delete(name);
    else address.set(name, value);
  }
  // Browsers refuse to change the address as often as a held key repeats.
  clearTimeout(addressTimer);
  addressTimer = setTimeout(() => history.replaceState(null, "", `#${address}`), 150);
}

addEventListener("hashchange", () => location.reload());
for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    byId(link.hash.slice(1)).scrollIntoView();
  });
}
