//! JSON whose numbers keep their digits.
//!
//! serde_json's own feature for that would change how every other type of the program is read. So a
//! number that a [`Value`] cannot hold becomes a string behind a mark, and a string that starts
//! with the mark gets a second one.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer, ser::Error as _};
use serde_json::{Error, Value, value::RawValue};

/// A noncharacter, which Unicode sets aside for such use.
const MARK: char = '\u{FDD0}';
pub const MAX_DEPTH: usize = 64;
/// An object takes some 700 bytes of memory, and any other value 32, however short its text is.
pub const MAX_OBJECTS: usize = 30_000;
pub const MAX_VALUES: usize = 250_000;

pub fn parse(text: &str) -> Result<Value, Error> {
    read(serde_json::from_str(text)?, MAX_DEPTH)
}

fn read(raw: &RawValue, room: usize) -> Result<Value, Error> {
    let text = raw.get();
    let inner = |raw| match room.checked_sub(1) {
        Some(room) => read(raw, room),
        None => Err(Error::custom(format!(
            "it is nested deeper than {MAX_DEPTH} levels"
        ))),
    };
    match text.as_bytes().first() {
        Some(b'{') => {
            let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text)?;
            fields
                .into_iter()
                .map(|(name, raw)| Ok((name, inner(raw)?)))
                .collect()
        }
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(text)?;
            items.into_iter().map(inner).collect()
        }
        Some(b'"') => Ok(of_string(serde_json::from_str(text)?)),
        _ => {
            let held = serde_json::from_str::<Value>(text).ok();
            let is_exact = |it: &Value| !it.is_f64() || is_short_decimal(text);
            Ok(held
                .filter(is_exact)
                .unwrap_or_else(|| format!("{MARK}{text}").into()))
        }
    }
}

/// A float holds any 15 digits.
fn is_short_decimal(number: &str) -> bool {
    number.len() <= 16 && number.contains('.') && !number.contains(['e', 'E'])
}

pub fn of_string(text: String) -> Value {
    if text.starts_with(MARK) {
        format!("{MARK}{text}").into()
    } else {
        text.into()
    }
}

pub fn string(value: &Value) -> Option<&str> {
    let text = value.as_str()?;
    match text.strip_prefix(MARK) {
        Some(rest) => rest.starts_with(MARK).then_some(rest),
        None => Some(text),
    }
}

/// Its digits, if it is a number.
pub fn number(value: &Value) -> Option<String> {
    match value {
        Value::Number(number) => Some(number.to_string()),
        Value::String(text) if string(value).is_none() => {
            text.strip_prefix(MARK).map(str::to_owned)
        }
        _ => None,
    }
}

/// Whether JSON is within the limits above. It is not parsed, as that is what they guard.
pub fn fits(text: &str) -> bool {
    let mut objects = 0;
    let mut values = 0;
    let mut depth = 0_usize;
    let mut is_in_string = false;
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => _ = bytes.next(),
            _ if is_in_string => {}
            b'{' | b'[' => {
                objects += usize::from(byte == b'{');
                values += 1;
                depth += 1;
            }
            b'}' | b']' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
        if depth > MAX_DEPTH || objects > MAX_OBJECTS || values > MAX_VALUES {
            return false;
        }
    }
    true
}

pub fn to_text(value: &Value) -> String {
    // Only a marked string that is no number could fail, and none is made.
    serde_json::to_string(&Exact(value)).unwrap_or_else(|_| value.to_string())
}

struct Exact<'a>(&'a Value);

impl Serialize for Exact<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => out.collect_seq(items.iter().map(Exact)),
            Value::Object(fields) => {
                out.collect_map(fields.iter().map(|(name, it)| (name, Exact(it))))
            }
            Value::String(_) => match number(self.0) {
                Some(digits) => RawValue::from_string(digits)
                    .map_err(S::Error::custom)?
                    .serialize(out),
                None => string(self.0).serialize(out),
            },
            other => other.serialize(out),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn any(rng: &mut fastrand::Rng, room: u32) -> String {
        let digits = String::from_iter((0..rng.usize(..40)).map(|_| rng.digit(10)));
        match rng.u8(..if room == 0 { 5 } else { 7 }) {
            0 => format!("-1{digits}"),
            1 => format!("1{digits}"),
            2 => format!("0.1{digits}1"),
            3 => format!("\"{}{digits}\"", MARK.to_string().repeat(rng.usize(..3))),
            4 => ["null", "true", "1e400", "-0"][rng.usize(..4)].into(),
            5 => format!("[{},{}]", any(rng, room - 1), any(rng, room - 1)),
            _ => format!("{{\"a\":{}}}", any(rng, room - 1)),
        }
    }

    #[test]
    fn every_document_comes_back_as_it_was_written() {
        for seed in 0..2000 {
            let text = any(&mut fastrand::Rng::with_seed(seed), 3);
            assert_eq!(to_text(&parse(&text).unwrap()), text);
        }
        let nested = |levels| format!("{}1{}", "[".repeat(levels), "]".repeat(levels));
        assert!(fits(&nested(MAX_DEPTH)) && parse(&nested(MAX_DEPTH)).is_ok());
        let objects = format!("[{}1]", "{},".repeat(MAX_OBJECTS + 1));
        assert!(!fits(&nested(MAX_DEPTH + 1)) && !fits(&objects));
        assert!(fits(&format!("\"\\\"{objects}\"")));
        assert!(parse(&nested(10_000)).is_err());
    }
}
