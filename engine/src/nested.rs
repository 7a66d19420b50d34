//! Adds and drops the fields of records that lie within a column.

use serde::{Deserialize, Serialize};

use super::sql::Step;
use super::types::{Field, Fields, Type, fold};
use crate::Error;

/// A record's field that `ALTER TABLE` added. Fields have no ids, so this is what keeps an older
/// row's value from coming back under a name that was dropped and added again. It is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct AddedField {
    /// The column's id.
    pub column: u32,
    /// As [`folded_path`] gives it.
    pub path: Vec<String>,
    /// The first schema version that has it.
    pub version: u32,
}

/// The names of the fields that lead from a column to its field `name`, in lower case.
pub(super) fn folded_path(steps: &[Step], name: &str) -> Vec<String> {
    let fields = steps.iter().filter_map(|step| match step {
        Step::Field(name) => Some(name.as_str()),
        Step::Elements | Step::Values => None,
    });
    fields.chain([name]).map(fold).collect()
}

/// `ty`, after `edit` has changed the fields of the record that `steps` lead to.
pub(super) fn edit_record(
    ty: &Type,
    steps: &[Step],
    edit: impl FnOnce(&mut Vec<Field>) -> Result<(), Error>,
) -> Result<Type, Error> {
    let record = |list| Fields::new(list).map(|fields| Type::Record(Box::new(fields)));
    match (ty, steps) {
        (Type::Record(fields), []) => {
            let mut list = fields.to_vec();
            edit(&mut list)?;
            record(list)
        }
        (Type::Record(fields), [Step::Field(name), rest @ ..]) => {
            let index = fields
                .find(name)
                .ok_or_else(|| Error::invalid(format!("there is no field {name:?} on the way")))?;
            let mut list = fields.to_vec();
            list[index].ty = edit_record(&fields[index].ty, rest, edit)?;
            record(list)
        }
        (Type::Array(element), [Step::Elements, rest @ ..]) => {
            Ok(Type::Array(Box::new(edit_record(element, rest, edit)?)))
        }
        (Type::Map(element), [Step::Values, rest @ ..]) => {
            Ok(Type::Map(Box::new(edit_record(element, rest, edit)?)))
        }
        _ => Err(Error::invalid(
            "the path does not lead to a RECORD; write .name to go into a RECORD, [] into an ARRAY \
             and .values() into a MAP",
        )),
    }
}
