//! Values whose records have gained or lost fields since they were stored.
//!
//! The two types are compared once, so the work for a value depends on its size and not on theirs.

use super::fault::Checked;
use super::growth::Growth;
use super::json::{Reader, elements, slots_of};
use super::value::Writer;
use crate::types::{Fields, Type, fold};

/// How a value of one type becomes one of a later type.
pub(super) enum Reshaping<'a> {
    Same,
    Array(Box<Self>),
    Map(Box<Self>),
    Record {
        from: &'a Fields,
        to: &'a Fields,
        /// For each of `to` that is not new, its place in `from` and what becomes of its value.
        kept: Vec<Option<(usize, Self)>>,
    },
}

impl<'a> Reshaping<'a> {
    /// `fresh` has the paths, from here, of the fields that were added since.
    pub fn new(from: &'a Type, to: &'a Type, fresh: &[&[String]]) -> Self {
        let around = |from, to, container: fn(Box<Self>) -> Self| match Self::new(from, to, fresh) {
            Self::Same => Self::Same,
            element => container(Box::new(element)),
        };
        match (from, to) {
            (Type::Array(from), Type::Array(to)) => around(&**from, &**to, Self::Array),
            (Type::Map(from), Type::Map(to)) => around(&**from, &**to, Self::Map),
            (Type::Record(from), Type::Record(to)) if !fresh.is_empty() || from != to => {
                let mut kept = Vec::with_capacity(to.len());
                for field in to.iter() {
                    let name = fold(&field.name);
                    let within = fresh.iter().filter(|path| path.first() == Some(&name));
                    let within: Vec<_> = within.map(|path| &path[1..]).collect();
                    let is_new = within.iter().any(|path| path.is_empty());
                    let place = from.find(&name).filter(|_| !is_new);
                    kept.push(place.map(|at| (at, Self::new(&from[at].ty, &field.ty, &within))));
                }
                Self::Record { from, to, kept }
            }
            _ => Self::Same,
        }
    }

    /// It stops at the first record that takes the row past the writer's limit.
    pub fn write(&self, json: &str, writer: &mut Writer<'_>) -> Checked {
        let mut separator = "";
        match (self, json) {
            (Self::Same, _) | (_, "null") => writer.out.push_str(json),
            (Self::Record { from, to, kept }, _) => {
                let old = slots_of(from, json)?;
                for (index, kept) in kept.iter().enumerate() {
                    writer.label(to, index);
                    match kept.as_ref().and_then(|(place, how)| Some((old[*place]?, how))) {
                        Some((json, how)) => how.write(json, writer)?,
                        None => writer.field(&to[index], None, 0)?,
                    }
                }
                writer.out.push('}');
                writer.check_size()?;
            }
            (Self::Array(how), _) => {
                writer.out.push('[');
                elements(json, |element| {
                    writer.out.push_str(std::mem::replace(&mut separator, ","));
                    how.write(element, writer)
                })?;
                writer.out.push(']');
            }
            (Self::Map(how), _) => {
                writer.out.push('{');
                Reader::new(json).object(|label, value| {
                    writer.out.extend([std::mem::replace(&mut separator, ","), label, ":"]);
                    how.write(value, writer)
                })?;
                writer.out.push('}');
            }
        }
        Ok(())
    }

    /// The most that [`Self::write`] can add to a value.
    pub fn growth(&self) -> Growth {
        match self {
            Self::Same => Growth::NONE,
            Self::Array(element) | Self::Map(element) => match &**element {
                Self::Record { from, .. } => {
                    // Each member has a name, a colon, a value and a brace or a comma.
                    let least_bytes = from.labels().iter().map(|label| label.len() + 3).sum();
                    element.growth().for_each(least_bytes)
                }
                _ => element.growth(),
            },
            Self::Record { to, kept, .. } => {
                let of_field = |(index, kept): (usize, &Option<(usize, Self)>)| match kept {
                    Some((_, how)) => how.growth(),
                    None => {
                        Growth::member(&to.labels()[index], to[index].when_missing().unwrap_or(""))
                    }
                };
                kept.iter().enumerate().map(of_field).fold(Growth::NONE, Growth::and)
            }
        }
    }
}
