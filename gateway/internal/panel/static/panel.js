// Every page works without this script, apart from the one-time address. It adds live figures,
// copy buttons, and selecting a whole page.
'use strict';

const REFRESH_MS = 2000;
const REFRESHES_PER_CHART = 30;

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T[]}
 */
function all(selector, type) {
  return /** @type {T[]} */ ([...document.querySelectorAll(selector)].filter((element) => element instanceof type));
}

/** @param {string} selector @param {boolean} shown */
function show(selector, shown) {
  for (const element of all(selector, HTMLElement)) element.hidden = !shown;
}

let toastTimer = 0;

/** @param {string} text */
function toast(text) {
  const [line] = all('#toast', HTMLElement);
  line.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = window.setTimeout(() => { line.textContent = ''; }, 3000);
}

/** Takes the code of a one-time address out of the address bar and the history, and into the form. */
function takeLoginCode() {
  const [code] = all('#login [name=code]', HTMLInputElement);
  if (!code || location.hash.length < 2) return;
  code.value = location.hash.slice(1);
  history.replaceState(null, '', location.pathname + location.search);
  show('#by-token, .notice, .centre', false);
  show('#by-code', true);
  all('#login button', HTMLElement)[0].focus();
}

function setUpCopying() {
  for (const button of all('[data-copy]', HTMLElement)) {
    button.hidden = false;
    button.addEventListener('click', async () => {
      try {
        await navigator.clipboard.writeText(button.dataset.copy ?? '');
        toast('Copied');
      } catch {
        toast('The browser did not allow it. Copy the text by hand.');
      }
    });
  }
}

function setUpSelection() {
  const [form] = all('#selection', HTMLFormElement);
  if (!form) return;
  const [page] = all('#tick-all', HTMLInputElement);
  const [everyone] = all('[name=everyone]', HTMLInputElement);
  const boxes = all('[name=ticked]', HTMLInputElement);
  page.hidden = false;
  /** @param {Event} event */
  const update = ({ target }) => {
    if (target === page || (everyone && target === everyone)) {
      const { checked } = /** @type {HTMLInputElement} */ (target);
      for (const box of boxes) box.checked = checked;
    }
    const count = boxes.filter((box) => box.checked).length;
    page.checked = count === boxes.length;
    page.indeterminate = count > 0 && !page.checked;
    if (everyone && !page.checked) everyone.checked = false;
    all('#ticked-count', HTMLElement)[0].textContent = everyone?.checked ? 'Every page' : `${count} selected`;
  };
  form.addEventListener('change', update);
  window.addEventListener('pageshow', update);
  // The actions would otherwise be up to a hundred presses of Tab away.
  form.addEventListener('keydown', (event) => {
    if (event.key !== 'Enter' || !(event.target instanceof HTMLInputElement)) return;
    event.preventDefault();
    all('.bulk button', HTMLElement)[0].focus();
  });
}

/** A list applies at once when it is chosen by pointer. With the keyboard each arrow key would load a page. */
function setUpFilters() {
  for (const list of all('.filters select', HTMLSelectElement)) {
    let byKeyboard = false;
    list.addEventListener('keydown', () => { byKeyboard = true; });
    list.addEventListener('pointerdown', () => { byKeyboard = false; });
    list.addEventListener('change', () => { if (!byKeyboard) list.form?.requestSubmit(); });
  }
}

/** Shows that a form is on its way, and ignores a second tap for a while. */
function guardForms() {
  const forms = all('form[method=post]:not([data-download])', HTMLFormElement);
  for (const form of forms) {
    form.addEventListener('submit', (event) => {
      if (form.hasAttribute('aria-busy')) event.preventDefault();
      form.setAttribute('aria-busy', 'true');
      setTimeout(() => form.removeAttribute('aria-busy'), 10000);
    });
  }
  window.addEventListener('pageshow', () => forms.forEach((form) => form.removeAttribute('aria-busy')));
}

/** A finger cannot hover, so a tap on a bar shows its figures. */
function setUpCharts() {
  document.addEventListener('click', ({ target }) => {
    const title = target instanceof Element && target.closest('.chart g')?.querySelector('title');
    if (title) toast(title.textContent ?? '');
  });
}

/**
 * Fetches this page again, and replaces the regions that have changed.
 * @param {'live' | 'all'} part
 */
async function refresh(part) {
  const response = await fetch(location.href, { headers: { 'X-Refresh': part }, signal: AbortSignal.timeout(part === 'live' ? 8000 : 30000) });
  if (response.status === 401) location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), 'text/html');
  for (const region of all('[data-region]', HTMLElement)) {
    const next = page.getElementById(region.id);
    const inUse = region.matches(':active') || region.querySelector(':focus-visible');
    if (next && !inUse && !next.querySelector('[data-pending]') && !next.isEqualNode(region)) region.replaceWith(next);
  }
}

/** Keeps the overview live, and fills in a report that was not ready with its page. */
async function keepFresh() {
  const live = document.querySelector('[data-live]') !== null;
  let paused = false;
  for (const button of all('#pause', HTMLElement)) {
    button.hidden = false;
    button.addEventListener('click', () => {
      paused = !paused;
      button.textContent = paused ? 'Resume' : 'Pause';
    });
  }
  const pending = () => document.querySelector('[data-pending]') !== null;
  for (let round = 0; live || pending(); round++) {
    const whole = pending() || (round > 0 && round % REFRESHES_PER_CHART === 0);
    if (!paused && !document.hidden && (whole || round > 0)) {
      const answered = await refresh(whole ? 'all' : 'live').then(() => true, () => false);
      show('#offline', !answered);
    }
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  }
}

takeLoginCode();
window.addEventListener('hashchange', takeLoginCode);
setUpCopying();
setUpSelection();
setUpFilters();
guardForms();
setUpCharts();
keepFresh();
