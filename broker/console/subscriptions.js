// The subscriptions, with how far behind they are and how long their images last.

/** @import { OpenView, Subscription } from "./types.js" */
import { h, patch } from "./dom.js";
import { count, elapsed } from "./format.js";
import { errorOf, pauseOrResume } from "./running.js";
import { aside, badge, empty, grid, page } from "./widgets.js";

const HEADINGS = ["Subscription", "State", "Images", "Lag", "Unread image expires", "Action"];
const IMAGES = { off: "Off", when_available: "When available", required: "Required" };
const URGENT_SECONDS = 900;

/** @type {OpenView} */
export function openSubscriptions() {
  const list = h("div");
  const about = "Readers whose place the broker keeps. Images go on expiring while one is stopped.";
  return {
    element: page("Subscriptions", about, list),
    update: ({ subscriptions }) => patch(list, content(subscriptions)),
  };
}

/** @param {Subscription[]} subscriptions */
function content(subscriptions) {
  if (subscriptions.length === 0) {
    return empty(
      "No subscriptions yet",
      "A subscription sends changes to Kafka, or keeps them for a reader.",
      "erstwhile subscriptions create billing --tables bags",
    );
  }
  const rows = subscriptions.map((subscription) => ({
    name: subscription.name,
    cells: [
      heading(subscription),
      state(subscription),
      IMAGES[subscription.before_images],
      lag(subscription),
      headroom(subscription),
      pauseOrResume("subscriptions", subscription),
    ],
    below: troubles(subscription),
  }));
  return grid("Subscriptions", HEADINGS, rows);
}

/** @param {Subscription} subscription */
function heading({ name, tables, kafka, filter }) {
  const from = tables.includes("*") ? "Every table" : tables.join(", ");
  const to = kafka ? `Kafka, as ${kafka.format}` : "direct reader";
  return [name, aside(`${from} → ${to}`), filter && aside("where ", h("code", {}, filter))];
}

/** @param {Subscription} subscription */
function state({ state, lost_image }) {
  return lost_image ? [badge("image lost"), aside(state)] : badge(state);
}

/**
 * Its error, its lost image unless that is the error, and its warnings.
 * @param {Subscription} subscription
 */
function troubles(subscription) {
  const { error, lost_image, warnings = [] } = subscription;
  const lost = error?.code === "before_image_missing" ? undefined : lost_image;
  if (!error && !lost && warnings.length === 0) return null;
  return [
    errorOf(subscription),
    lost && h("div", { class: "callout bad" }, lost.detail),
    warnings.map((warning) => h("div", { class: "callout warn" }, warning)),
  ];
}

/** @param {Subscription} subscription */
function lag({ lag_positions, lag_seconds }) {
  if (lag_positions === 0) return aside("Caught up");
  return [elapsed(lag_seconds), aside(count(lag_positions, "position"))];
}

/** @param {Subscription} subscription */
function headroom({ before_images, image_headroom_seconds: seconds, lost_image }) {
  if (lost_image) {
    return [h("strong", { class: "urgent" }, "Lost"), aside(`at position ${lost_image.position}`)];
  }
  if (seconds === null) return aside(before_images === "off" ? "–" : "None to lose");
  const text = `in ${elapsed(seconds)}`;
  return seconds < URGENT_SECONDS ? h("strong", { class: "urgent" }, text) : text;
}
