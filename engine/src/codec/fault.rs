//! What is wrong with a value, and where in the row it lies.

use std::fmt::Display;

use erstwhile_schemas::excerpt;

use crate::Error;

pub(super) type Checked<T = ()> = Result<T, Fault>;

/// An error that gathers its path on the way out, so that good rows pay for no path.
#[derive(Debug)]
pub(super) struct Fault(Box<(Error, String)>);

impl Fault {
    #[cold]
    pub fn new(error: Error) -> Self {
        Self(Box::new((error, String::new())))
    }

    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(Error::invalid(detail))
    }

    pub fn too_large(detail: impl Into<String>) -> Self {
        Self::new(Error::too_large(detail))
    }

    /// `found` is the JSON that stands where `expected` should.
    #[cold]
    pub fn expected(expected: impl Display, found: &str) -> Self {
        let blank = |c: char| if c.is_control() { ' ' } else { c };
        let found: String = excerpt(found).chars().map(blank).collect();
        let found = if found.is_empty() { "nothing" } else { &found };
        Self::invalid(format!("expected {expected}, found {found}"))
    }

    pub fn given_twice(name: &str) -> Self {
        Self::invalid("it is given twice; give it once").in_field(name)
    }

    pub fn in_field(mut self, name: &str) -> Self {
        self.0.1.insert_str(0, &format!(".{}", excerpt(name)));
        self
    }

    pub fn in_element(mut self, index: usize) -> Self {
        self.0.1.insert_str(0, &format!("[{index}]"));
        self
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let (mut error, path) = *fault.0;
        if let Some(path) = path.strip_prefix('.') {
            error.detail = format!("field {path:?}: {}", error.detail);
            error.field = Some(path.into());
        }
        error
    }
}
