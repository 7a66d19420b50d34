//! Finds a key that comes twice among any number that our table does not have, in bounded memory.
//!
//! Their hashes are dealt into piles, which overflow to disk and are sorted one at a time. Equal
//! hashes only raise a suspicion, which the keys themselves then settle.

use std::collections::HashSet;
use std::hash::BuildHasher;

use foldhash::quality::RandomState;

use super::stage::Stage;
use crate::Result;

const PILES: usize = 256;
const PILE_HASHES: usize = if cfg!(test) { 2 } else { 4096 };
/// Of so many pairs of equal 64-bit hashes, some are surely equal keys.
const MAX_SUSPECTS: usize = 1024;

#[derive(Clone, Default)]
struct Pile {
    hashes: Vec<[u8; 8]>,
    /// The stage's notes that hold the rest.
    notes: Vec<u64>,
}

pub(super) struct NewKeys {
    hasher: RandomState,
    piles: Vec<Pile>,
}

pub(super) struct Suspects {
    hasher: RandomState,
    hashes: HashSet<[u8; 8]>,
    seen: HashSet<Vec<u8>>,
}

impl Default for NewKeys {
    fn default() -> Self {
        Self { hasher: RandomState::default(), piles: vec![Pile::default(); PILES] }
    }
}

impl NewKeys {
    pub fn add(&mut self, key: &[u8], stage: &mut Stage) -> Result<()> {
        let hash = self.hasher.hash_one(key).to_be_bytes();
        let pile = &mut self.piles[usize::from(hash[0])];
        pile.hashes.push(hash);
        if pile.hashes.len() >= PILE_HASHES {
            pile.notes.push(stage.note(pile.hashes.as_flattened())?);
            pile.hashes.clear();
        }
        Ok(())
    }

    /// `None` if all the keys differ.
    pub fn suspects(&mut self, stage: &Stage) -> Result<Option<Suspects>> {
        let mut repeated = HashSet::new();
        for Pile { mut hashes, notes } in self.piles.drain(..) {
            for note in notes {
                hashes.extend(stage.read(note)?.as_chunks::<8>().0);
            }
            hashes.sort_unstable_by_key(|hash| u64::from_ne_bytes(*hash));
            let pairs = hashes.windows(2).filter(|pair| pair[0] == pair[1]);
            repeated.extend(pairs.map(|pair| pair[0]).take(MAX_SUSPECTS - repeated.len()));
        }
        let (hasher, seen) = (self.hasher.clone(), HashSet::new());
        Ok((!repeated.is_empty()).then_some(Suspects { hasher, hashes: repeated, seen }))
    }
}

impl Suspects {
    /// Whether it was given this key before.
    pub fn is_repeat(&mut self, key: &[u8]) -> bool {
        self.hashes.contains(&self.hasher.hash_one(key).to_be_bytes())
            && !self.seen.insert(key.to_vec())
    }
}
