//! One snapshot of a source's tables, whichever database has them. Dropping it ends the snapshot.

use super::{mysql, sqlite};
use crate::Result;
use crate::sources::sink::Shape;
use crate::sources::{Failure, Link, Remote, postgres};

/// A table is known by its place among the source's.
pub enum Reader {
    Postgres(Box<postgres::Snapshot>, Vec<Shape>),
    MySql(mysql::Snapshot),
    Sqlite(sqlite::Snapshot),
}

impl Reader {
    /// The snapshot holds every commit from before the call.
    pub async fn open(link: &Link) -> Result<Self, Failure> {
        Ok(match link.remote() {
            Remote::MySql => Self::MySql(mysql::Snapshot::open(link).await?),
            Remote::Sqlite => Self::Sqlite(sqlite::Snapshot::open(link).await?),
            Remote::Postgres | Remote::Broker => {
                let snapshot = postgres::Snapshot::open(link).await?;
                let shapes = snapshot.shapes();
                Self::Postgres(Box::new(snapshot), shapes)
            }
        })
    }

    pub fn shape(&self, index: usize) -> Shape {
        match self {
            Self::Postgres(_, shapes) => shapes[index].clone(),
            Self::MySql(snapshot) => snapshot.shape(index),
            Self::Sqlite(snapshot) => snapshot.shape(index),
        }
    }

    /// Whether [`Self::read`] could meet a value that needs another type.
    pub fn may_widen(&self, index: usize) -> bool {
        match self {
            Self::Postgres(..) => false,
            Self::MySql(snapshot) => snapshot.may_widen(index),
            Self::Sqlite(_) => true,
        }
    }

    /// Gives `each` the table's rows as JSON objects, and tells whether that was all of them. If
    /// not, a value did not fit its column: the table has a wider shape now, and must be read again.
    pub async fn read(
        &mut self,
        index: usize,
        mut each: impl FnMut(&str) -> Result<()>,
    ) -> Result<bool, Failure> {
        let shape = self.shape(index);
        match self {
            Self::Postgres(snapshot, _) => {
                snapshot.read(index).await?;
                while let Some(row) = snapshot.next_row().await? {
                    each(row)?;
                }
            }
            Self::MySql(snapshot) => snapshot.read(index, each).await?,
            Self::Sqlite(snapshot) => snapshot.read(index, each).await?,
        }
        Ok(self.shape(index) == shape)
    }

    /// Ends the snapshot so that the server logs no broken connection.
    pub async fn close(self) {
        if let Self::Postgres(snapshot, _) = self {
            snapshot.close().await;
        }
    }
}
