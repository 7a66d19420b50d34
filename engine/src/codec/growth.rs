//! How much larger a row can read in a later schema, told from the two schemas alone.

use super::carry::Source;
use crate::Schema;
use crate::lineage::Effect;

/// A row of `n` bytes reads as no more than `n + n × share + bytes`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Growth {
    bytes: usize,
    /// For the fields that are added to each record of an array or a map.
    share: f64,
}

impl Growth {
    /// No row reads as any larger.
    pub const NONE: Self = Self::by(0);

    const fn by(bytes: usize) -> Self {
        Self { bytes, share: 0.0 }
    }

    /// That of a new member of an object.
    pub(super) fn member(label: &str, json: &str) -> Self {
        Self::by(label.len() + json.len() + 2)
    }

    /// That of two separate parts of a row.
    pub(super) fn and(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, share: self.share.max(other.share) }
    }

    /// That of a container whose elements each grow so, and have at least `least_bytes`.
    pub(super) fn for_each(self, least_bytes: usize) -> Self {
        Self { bytes: 0, share: self.share + self.bytes as f64 / least_bytes as f64 }
    }

    /// The most that a row of `bytes` can read as.
    pub fn of(self, bytes: usize) -> usize {
        let added = (bytes as f64 * self.share).ceil() as usize;
        bytes.saturating_add(added).saturating_add(self.bytes)
    }
}

impl Schema {
    /// The most that [`Self::carry`] or [`Self::recall`] can add to a row of `earlier`.
    pub fn growth_since(&self, earlier: &Schema) -> Growth {
        let mut growth = Growth::NONE;
        for (index, label) in self.columns.labels().iter().enumerate() {
            growth = growth.and(match self.source_of(index, earlier) {
                Source::Stored(place, how) => {
                    let longer = label.len().saturating_sub(earlier.columns.labels()[place].len());
                    Growth::by(longer).and(how.growth())
                }
                Source::Filled(json) => Growth::member(label, json),
            });
            for effect in self.effects_since(index, earlier) {
                growth.bytes += match effect {
                    Effect::Backfill(_) => 0,
                    Effect::Convert { to, .. } => to.most_added_bytes(),
                    Effect::Forget => "null".len(),
                };
            }
        }
        growth
    }
}
