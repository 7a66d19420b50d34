//! The random things that are done to the broker and to the model.

use proptest::prelude::*;
use serde_json::{Map, Value, json};

use super::model::Table;

pub const KEYS: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Put,
    Patch,
    Delete,
}

#[derive(Clone, Copy, Debug)]
pub enum Check {
    Absent,
    Present,
    Version(u64),
}

#[derive(Clone, Debug)]
pub struct Step {
    pub table: usize,
    pub key: u8,
    pub kind: Kind,
    pub value: u8,
    pub check: Option<Check>,
    pub ttl: Option<u64>,
}

#[derive(Clone, Debug)]
pub enum Action {
    Write(Vec<Step>),
    Images {
        table: usize,
        ttl: Option<u64>,
    },
    RowTtl {
        table: usize,
        ttl: u64,
    },
    /// Adds the column, or drops it if it is there.
    Column {
        table: usize,
        name: &'static str,
        default: Option<u8>,
    },
    Recreate {
        table: usize,
    },
    Truncate {
        table: usize,
    },
    /// Switches versioning on, or changes its `RETAIN`.
    AddVersioning {
        table: usize,
        retain: Option<u64>,
    },
    DropVersioning {
        table: usize,
    },
    IndexRows,
    PruneHistory,
    Pass {
        seconds: u32,
    },
    StepWall {
        seconds: i64,
    },
    ExpireRows,
    TrimLog {
        keep_seconds: u64,
    },
    Reclaim,
    Compact,
    Restart,
    /// A start with the clock a year ahead and no write, and then one with the clock as it was.
    WrongStart,
}

impl Step {
    /// Some rows are large enough to spread a transaction over several blocks.
    pub fn fields(&self, table: &Table) -> Map<String, Value> {
        let text = self.value.to_string().repeat(if self.value >= 240 { 12_000 } else { 1 });
        let mut fields = Map::from_iter([("v".to_owned(), json!(text))]);
        if self.value.is_multiple_of(2) {
            fields.extend(table.extra.keys().map(|name| (name.to_string(), json!(self.value))));
        }
        fields
    }

    pub fn to_json(&self, table: &Table) -> Value {
        let (key, mut fields) = (json!({"id": self.key}), Value::from(self.fields(table)));
        let mut op = match self.kind {
            Kind::Put => {
                fields["id"] = json!(self.key);
                json!({"op": "put", "row": fields, "ttl": self.ttl})
            }
            Kind::Patch => json!({"op": "patch", "key": key, "patch": fields, "ttl": self.ttl}),
            Kind::Delete => json!({"op": "delete", "key": key}),
        };
        op["table"] = json!(format!("t{}", self.table));
        op["if"] = match self.check {
            None => Value::Null,
            Some(Check::Absent) => json!("absent"),
            Some(Check::Present) => json!("present"),
            Some(Check::Version(version)) => json!({"version": version}),
        };
        op
    }
}

fn step() -> impl Strategy<Value = Step> {
    let kind = prop_oneof![8 => Just(Kind::Put), 1 => Just(Kind::Patch), 2 => Just(Kind::Delete)];
    let check =
        prop_oneof![Just(Check::Absent), Just(Check::Present), (1..40u64).prop_map(Check::Version)];
    let (check, ttl) = (prop::option::weighted(0.1, check), prop::option::weighted(0.25, 0..4u64));
    (0..2usize, 0..KEYS, kind, any::<u8>(), check, ttl).prop_map(
        |(table, key, kind, value, check, ttl)| Step { table, key, kind, value, check, ttl },
    )
}

pub fn action() -> impl Strategy<Value = Action> {
    let table = || 0..2usize;
    let image_ttl = prop::option::weighted(0.75, prop_oneof![1..6u64, Just(86_400)]);
    let column = (table(), prop_oneof![Just("a"), Just("b")], any::<Option<u8>>());
    let versioning = (table(), prop::option::weighted(0.6, 1..8u64));
    prop_oneof![
        20 => prop::collection::vec(step(), 1..7).prop_map(Action::Write),
        4 => (table(), image_ttl).prop_map(|(table, ttl)| Action::Images { table, ttl }),
        1 => (table(), 0..4u64).prop_map(|(table, ttl)| Action::RowTtl { table, ttl }),
        4 => column.prop_map(|(table, name, default)| Action::Column { table, name, default }),
        1 => table().prop_map(|table| Action::Recreate { table }),
        1 => table().prop_map(|table| Action::Truncate { table }),
        3 => versioning.prop_map(|(table, retain)| Action::AddVersioning { table, retain }),
        1 => table().prop_map(|table| Action::DropVersioning { table }),
        1 => Just(Action::IndexRows),
        2 => Just(Action::PruneHistory),
        6 => (1..4u32).prop_map(|seconds| Action::Pass { seconds }),
        3 => prop_oneof![-8..3i64, Just(-7200), Just(7200)].prop_map(|seconds| Action::StepWall { seconds }),
        3 => Just(Action::ExpireRows),
        1 => (2..12u64).prop_map(|keep_seconds| Action::TrimLog { keep_seconds }),
        1 => Just(Action::Reclaim),
        1 => Just(Action::Compact),
        2 => Just(Action::Restart),
        1 => Just(Action::WrongStart),
    ]
}
