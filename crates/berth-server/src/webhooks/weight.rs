//! How much memory JSON takes once it is parsed. That can be a hundred times its length.

/// An object with some 18,000 `env` entries reaches this limit.
pub(super) const MAX_OBJECT_WEIGHT: usize = 40 << 20;

const MAP: usize = 640;
const FIELD: usize = 100;
const ITEM: usize = 64;

/// Returns whether it is too short to reach the limit, whatever it holds.
pub(super) fn is_light(json: &[u8]) -> bool {
    json.len() <= MAX_OBJECT_WEIGHT / (MAP + 1)
}

/// Returns an upper bound in bytes, without parsing.
pub(super) fn weigh(json: &[u8]) -> usize {
    let (mut weight, mut bytes) = (json.len(), json.iter().peekable());
    while let Some(byte) = bytes.next() {
        weight += match byte {
            b'{' if bytes.peek() != Some(&&b'}') => MAP,
            b':' => FIELD,
            b'[' => 2 * ITEM,
            b',' => ITEM,
            b'"' => {
                while let Some(letter) = bytes.next().filter(|letter| **letter != b'"') {
                    bytes.next_if(|_| *letter == b'\\');
                }
                0
            }
            _ => 0,
        };
    }
    weight
}

/// The error is the cause of a refusal.
pub(super) fn check(json: &[u8], limit: usize) -> Result<(), String> {
    match weigh(json) {
        weight if weight > limit => Err(format!(
            "it has so many parts that reading it takes {} MiB, and the limit is {}",
            weight >> 20,
            limit >> 20
        )),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_weighs_its_length_whatever_it_holds() {
        let text = br#""{\"a\": [1, 2]}\\""#;
        assert_eq!(weigh(text), text.len());
        assert_eq!(weigh(&[text, &b","[..]].concat()), text.len() + 65);
    }
}
