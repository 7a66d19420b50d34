//! `LIKE`, in time that is at worst the text's length times the pattern's.

use std::str::Chars;

use crate::Error;

enum Piece {
    AnyText,
    AnyCharacter,
    Character(char),
}

fn next_piece(pattern: &mut Chars<'_>, escape: Option<char>) -> Option<Piece> {
    Some(match pattern.next()? {
        c if Some(c) == escape => Piece::Character(pattern.next().unwrap_or(c)),
        '%' => Piece::AnyText,
        '_' => Piece::AnyCharacter,
        c => Piece::Character(c),
    })
}

/// `spend` is called for each step, and may end the search.
pub fn matches(
    text: &str,
    pattern: &str,
    escape: Option<char>,
    spend: impl Fn() -> Result<(), Error>,
) -> Result<bool, Error> {
    let (mut text, mut pattern) = (text.chars(), pattern.chars());
    // Where to try again. An earlier `%` need never be revisited, since the last can take its part.
    let mut retry = None;
    loop {
        spend()?;
        let fits = match next_piece(&mut pattern, escape) {
            Some(Piece::AnyText) if pattern.as_str().is_empty() => return Ok(true),
            Some(Piece::AnyText) => {
                retry = Some((text.clone(), pattern.clone()));
                true
            }
            Some(Piece::AnyCharacter) => text.next().is_some(),
            Some(Piece::Character(c)) => text.next() == Some(c),
            None if text.as_str().is_empty() => return Ok(true),
            None => false,
        };
        if !fits {
            let Some((from, rest)) = &mut retry else { return Ok(false) };
            if from.next().is_none() {
                return Ok(false);
            }
            (text, pattern) = (from.clone(), rest.clone());
        }
    }
}
