// What subscriptions and sources have in common: an error, and pause and resume.

/** @import { Source, Subscription } from "./types.js" */
import { request } from "./api.js";
import { h } from "./dom.js";
import { notify, notifySuccess } from "./overlays.js";
import { refresh } from "./overview.js";
import { button, detail, trouble } from "./widgets.js";

/** The keys of the requests that are under way. */
const busy = new Set();

/**
 * @param {"subscriptions" | "sources"} kind
 * @param {Subscription | Source} item
 */
export function pauseOrResume(kind, { name, state }) {
  const label = state === "paused" || state === "failed" ? "Resume" : "Pause";
  const path = `${kind}/${encodeURIComponent(name)}/${label.toLowerCase()}`;
  return actionButton(label, name, path, async () => JSON.parse(await request("POST", path)).state);
}

/**
 * @param {Source} source
 * @param {string} table the copy's name
 */
export function resumeTable(source, table) {
  const path = `sources/${encodeURIComponent(source.name)}/resume`;
  return actionButton("Resume", `table ${table}`, `${path} ${table}`, async () => {
    /** @type {Source} */
    const now = JSON.parse(await request("POST", path, { tables: [table] }));
    if (now.state === "failed") return now.state;
    return now.table_states.find(({ name }) => name === table)?.state ?? "no longer followed";
  });
}

/**
 * @param {string} label
 * @param {string} name what it acts on
 * @param {string} key the same for requests that should not overlap
 * @param {() => Promise<string>} send gives the state afterwards
 */
function actionButton(label, name, key, send) {
  /** @param {Event} event */
  async function act(event) {
    // The second half of a double click would undo the first.
    if (busy.has(key) || (event instanceof MouseEvent && event.detail > 1)) return;
    busy.add(key);
    try {
      const state = await send();
      if (state === "failed") {
        notify(h("div", { class: "callout bad" }, h("p", {}, `${name} has failed again.`)));
      } else {
        notifySuccess(`${name} is ${state}.`);
      }
    } catch (error) {
      notify(trouble(`Cannot ${label.toLowerCase()} ${name}`, error));
    }
    busy.delete(key);
    await refresh();
  }

  return button(label, act, { class: "action", "aria-label": `${label} ${name}` });
}

/** @param {Subscription | Source} item */
export function hasError(item) {
  if (item.error) return true;
  return "table_states" in item ? item.table_states.some(({ error }) => error) : item.lost_image;
}

/** @param {Subscription | Source} item */
export function errorOf({ state, error }) {
  const tone = state === "failed" ? "bad" : "warn";
  return error && h("div", { class: `callout ${tone}` }, detail(error));
}
