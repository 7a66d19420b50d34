//! Places keys as Kafka's Java client does.

/// The partition, of `count`, that Java's default partitioner picks for `key`.
pub fn partition(key: &[u8], count: u32) -> i32 {
    ((hash(key) & 0x7fff_ffff) % count.max(1)).cast_signed()
}

/// MurmurHash2 with Kafka's seed.
fn hash(bytes: &[u8]) -> u32 {
    const M: u32 = 0x5bd1_e995;
    let (words, rest) = bytes.as_chunks::<4>();
    let mut hash = 0x9747_b28c ^ bytes.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(M);
        hash = hash.wrapping_mul(M) ^ (word ^ (word >> 24)).wrapping_mul(M);
    }
    if !rest.is_empty() {
        let word = rest.iter().rev().fold(0, |word, byte| word << 8 | u32::from(*byte));
        hash = (hash ^ word).wrapping_mul(M);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(M);
    hash ^ (hash >> 15)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The answers are those of `Utils.murmur2` in Kafka 4.4.0.
    #[test]
    fn hashes_and_partitions_are_javas() {
        for (key, javas_hash, of_ten) in [
            ("354afe16-939a-4ea8-8e17-8bb0840b6886", 983_768_104, 4),
            ("", 275_646_681, 1),
            ("a", -1_563_381_124, 4),
            ("é", 186_971_271, 1),
            ("行", -2_123_837_364, 4),
            (r#"{"id":1}"#, -56_768_732, 6),
        ] {
            assert_eq!(hash(key.as_bytes()).cast_signed(), javas_hash, "{key}");
            assert_eq!(partition(key.as_bytes(), 10), of_ten, "{key}");
        }
    }
}
