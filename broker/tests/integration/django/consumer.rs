//! A consumer of one of the shop's topics.
//!
//! It knows of the migrations what their author would tell it: which columns were renamed, which
//! was dropped, and the default of the one that was added.

use std::collections::{BTreeMap, HashMap};

use erstwhile_load_tests::Record;
use jiff::Timestamp;
use serde_json::{Value, json};

/// A copy, a column's first name, and its last. A dropped column has none.
const COLUMNS: [(&str, &str, Option<&str>); 3] = [
    ("shop_order", "amount", Some("total")),
    ("shop_order", "coupon", None),
    ("shop_customer_favourites", "customer_id", Some("client_id")),
];
const DEFAULT_STATUS: &str = "new";

type Row = BTreeMap<String, Value>;
/// For each customer and status, the number of orders and their sum in cents.
pub type Totals = BTreeMap<(i64, String), (i64, i64)>;

pub struct Consumer {
    table: String,
    events: Vec<Value>,
    /// The last row of each record key.
    rows: HashMap<String, Row>,
}

impl Consumer {
    /// Folds the records. Each key must keep its partition, and no old value may be false.
    pub fn read(table: &str, records: &[Record]) -> Self {
        let mut this = Self { table: table.to_owned(), events: Vec::new(), rows: HashMap::new() };
        let mut partitions = HashMap::new();
        for record in records {
            let event = record.json().unwrap();
            let first = *partitions.entry(&record.key).or_insert(record.partition);
            assert_eq!(record.partition, first, "the partition of {event}");

            let (last, before) = (this.rows.remove(&record.key), this.row(&event["before"]));
            assert_eq!(last.is_some(), before.is_some(), "{event} follows {last:?}");
            if let Some((mut last, mut before)) = last.zip(before) {
                if before.contains_key("status") {
                    last.entry("status".to_owned()).or_insert(json!(DEFAULT_STATUS));
                }
                let unknown = event["unknown_before"].as_array().into_iter().flatten();
                for name in unknown.filter_map(|name| this.last_name(name.as_str().unwrap())) {
                    assert_eq!(before.remove(name), Some(Value::Null), "{event}");
                    last.remove(name);
                }
                assert_eq!(before, last, "the old row of {event}");
            }
            this.rows.extend(this.row(&event["after"]).map(|row| (record.key.clone(), row)));
            this.events.push(event);
        }
        this
    }

    /// The fold is exactly these rows of PostgreSQL's.
    pub fn assert_holds(&self, rows: impl Iterator<Item = Value>) {
        let mut folded = self.rows.clone();
        for row in rows {
            let key = json!({"id": row["id"]}).to_string();
            assert_eq!(folded.remove(&key), self.row(&row), "{key} of {}", self.table);
        }
        assert!(folded.is_empty(), "only the topic of {} has {folded:?}", self.table);
    }

    /// Takes each old row out of its group and puts each new one into its own, keeping no rows.
    pub fn totals(&self) -> Totals {
        let mut totals = Totals::new();
        for event in &self.events {
            for (image, sign) in [("before", -1), ("after", 1)] {
                let Some(row) = self.row(&event[image]) else { continue };
                // An order that no event has given a status yet was counted under the default.
                let status = row.get("status").and_then(Value::as_str).unwrap_or(DEFAULT_STATUS);
                let number = |name: &str| {
                    row[name].as_f64().unwrap_or_else(|| panic!("no {name} in {image}: {event}"))
                };
                let group = (number("customer_id") as i64, status.to_owned());
                let (count, cents) = totals.entry(group).or_default();
                *count += sign;
                *cents += sign * (number("total") * 100.0).round() as i64;
            }
        }
        totals.retain(|_, total| *total != (0, 0));
        totals
    }

    /// A row under its columns' last names, with one spelling for each number and each time.
    fn row(&self, row: &Value) -> Option<Row> {
        let field = |(name, value): (&String, &Value)| {
            let time = value.as_str().and_then(|text| text.parse::<Timestamp>().ok());
            let respelled = time.map(|time| json!(time)).or(value.as_f64().map(Value::from));
            Some((self.last_name(name)?.to_owned(), respelled.unwrap_or_else(|| value.clone())))
        };
        Some(row.as_object()?.iter().filter_map(field).collect())
    }

    fn last_name<'a>(&self, name: &'a str) -> Option<&'a str> {
        let changed =
            COLUMNS.iter().find(|(table, first, _)| *table == self.table && *first == name);
        changed.map_or(Some(name), |(.., last)| *last)
    }
}
