//! Rows and events as a script shows them.

use serde_json::Value;

/// A longer string is shown by its start and its length.
const LONGEST_SHOWN: usize = 60;

pub fn each(list: &Value, print: impl Fn(&Value) -> String) -> Vec<String> {
    list.as_array().unwrap_or_else(|| panic!("not a list: {list}")).iter().map(print).collect()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("null")
}

/// `id=1 item="tea"`: the column `id`, and then the others by name.
pub fn row(row: &Value) -> String {
    row_with_unknown(row, &Value::Null)
}

fn row_with_unknown(row: &Value, unknown: &Value) -> String {
    let is_unknown = |name: &str| unknown.as_array().is_some_and(|all| all.contains(&name.into()));
    // A keyless table's `_row` is a hash, which would tell a reader nothing.
    let mut cells: Vec<_> = row.as_object().unwrap().iter().filter(|it| it.0 != "_row").collect();
    cells.sort_by_key(|(name, _)| (*name != "id", *name));
    let cells = cells.into_iter().map(|(name, cell)| match cell {
        Value::Null if is_unknown(name) => format!("{name}=?"),
        _ if is_unknown(name) => format!("{name}=?{cell}"),
        _ => format!("{name}={}", value(cell)),
    });
    cells.collect::<Vec<_>>().join(" ")
}

fn value(value: &Value) -> String {
    match value.as_str() {
        Some(long) if long.len() > LONGEST_SHOWN => format!("<{long:.4}, {} long>", long.len()),
        _ => value.to_string(),
    }
}

/// `update id=1 n=1 -> id=1 n=2 (resync)`.
pub fn event(event: &Value) -> String {
    let (op, after) = (text(&event["op"]), &event["after"]);
    let mut sides = Vec::new();
    if event["before_state"] == "present" {
        sides.push(row_with_unknown(&event["before"], &event["unknown_before"]));
    } else if event["before_state"] != "none" {
        sides.push(format!("<{}>", text(&event["before_state"])));
    }
    sides.extend(after.is_object().then(|| row(after)));
    let cause = event["cause"].as_str().map(|cause| format!(" ({cause})")).unwrap_or_default();
    format!("{op} {}{cause}", sides.join(" -> "))
}

/// A change in row history: `update n: 1 -> 2`.
pub fn change(change: &Value) -> String {
    let columns = change["changed"].as_object().unwrap().iter().filter(|it| it.0 != "id");
    let columns = columns
        .map(|(name, it)| format!(" {name}: {} -> {}", value(&it["from"]), value(&it["to"])));
    format!("{}{}", text(&change["op"]), columns.collect::<Vec<_>>().join(","))
}

/// `t running`, or `t running from old` if the upstream's name is not the copy's.
pub fn table_state(table: &Value) -> String {
    let (name, from) = (text(&table["name"]), text(&table["from"]).trim_start_matches("public."));
    let from = if from == name { String::new() } else { format!(" from {from}") };
    format!("{name} {}{from}", text(&table["state"]))
}

/// `price INTEGER (integer)`.
pub fn column(column: &Value) -> String {
    let [name, ours, theirs] = ["name", "type", "source_type"].map(|field| text(&column[field]));
    format!("{name} {ours} ({theirs})")
}
