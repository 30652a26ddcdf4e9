//! A list, read an item at a time, so that its length costs no memory.

use std::time::Duration;

use berth_control::Failure;
use bytes::{Buf, Bytes, BytesMut};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::time::timeout;

use crate::client::ResponseBody;

pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// The API server stores no object of even a tenth of this.
pub(crate) const MAX_OBJECT_BYTES: usize = 64 << 20;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Position {
    pub(crate) resource_version: String,
    #[serde(rename = "continue")]
    pub(crate) next: String,
}

pub(crate) struct Page {
    body: ResponseBody,
    parser: Parser,
}

impl Page {
    pub(crate) fn new(body: ResponseBody) -> Self {
        Self { body, parser: Parser::default() }
    }

    /// Returns `None` at the end, after which [`Self::position`] is known.
    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, Failure> {
        loop {
            if let Some(item) = self.parser.next_item()? {
                return Ok(Some(item));
            }
            match timeout(IDLE_TIMEOUT, self.body.frame()).await.map_err(Failure::unanswered)? {
                None if self.parser.place == Place::End => return Ok(None),
                None => return Err(Failure::unanswered("a list was cut short")),
                Some(_) if self.parser.unread.len() > MAX_OBJECT_BYTES => {
                    return Err(Failure::unanswered("an item of a list is larger than 64 MiB"));
                }
                Some(frame) => {
                    let data = frame.map_err(Failure::unanswered)?.into_data().unwrap_or_default();
                    self.parser.unread.extend_from_slice(&data);
                }
            }
        }
    }

    pub(crate) fn position(&mut self) -> Position {
        std::mem::take(&mut self.parser.position)
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Start,
    Key,
    Metadata,
    BeforeItems,
    Items,
    OtherValue,
    End,
}

#[derive(Default)]
struct Parser {
    unread: BytesMut,
    place: Place,
    position: Position,
}

impl Parser {
    /// Returns `None` when it needs more input.
    fn next_item(&mut self) -> Result<Option<Bytes>, Failure> {
        loop {
            let between = self.unread.iter().take_while(|byte| b" \t\r\n,:".contains(byte)).count();
            self.unread.advance(between);
            let Some(&first) = self.unread.first() else { return Ok(None) };
            let bracket = match (self.place, first) {
                (Place::Start, b'{') | (Place::Items, b']') => Some(Place::Key),
                (Place::BeforeItems, b'[') => Some(Place::Items),
                (Place::Key, b'}') => Some(Place::End),
                (Place::Start | Place::End, _) => return Err(Failure::unanswered("the reply is not a list")),
                _ => None,
            };
            if let Some(place) = bracket {
                self.place = place;
                self.unread.advance(1);
                continue;
            }
            let Some(value) = self.take_value()? else { return Ok(None) };
            self.place = match (self.place, &value[..]) {
                (Place::Items, _) => return Ok(Some(value)),
                (Place::Key, b"\"items\"") => Place::BeforeItems,
                (Place::Key, b"\"metadata\"") => Place::Metadata,
                (Place::Key, _) => Place::OtherValue,
                (Place::Metadata, metadata) => {
                    self.position = serde_json::from_slice(metadata).map_err(Failure::unanswered)?;
                    Place::Key
                }
                _ => Place::Key,
            };
        }
    }

    fn take_value(&mut self) -> Result<Option<Bytes>, Failure> {
        let mut values = serde_json::Deserializer::from_slice(&self.unread).into_iter::<IgnoredAny>();
        let (value, length) = (values.next(), values.byte_offset());
        match value {
            Some(Ok(_)) if length < self.unread.len() => Ok(Some(self.unread.split_to(length).freeze())),
            // The parser reports a number that is cut off as invalid, not as incomplete.
            Some(Err(error)) if !error.is_eof() && !self.ends_in_a_number() => {
                Err(Failure::unanswered(error))
            }
            _ => Ok(None),
        }
    }

    fn ends_in_a_number(&self) -> bool {
        self.unread.last().is_some_and(|byte| b"+-.eE".contains(byte))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, step: usize) -> Result<(Vec<Bytes>, Parser), Failure> {
        let (mut parser, mut items) = (Parser::default(), Vec::new());
        for piece in text.as_bytes().chunks(step) {
            parser.unread.extend_from_slice(piece);
            while let Some(item) = parser.next_item()? {
                items.push(item);
            }
        }
        Ok((items, parser))
    }

    #[test]
    fn a_list_may_be_split_anywhere() -> Result<(), Failure> {
        let first = r#"{"a": "]}\"\u00e9é", "items": [-1.5e+3, true, null]}"#;
        let text = format!(
            r#"{{"kind": "items", "n": 12, "items": [{first}, {{}}], "metadata": {{"continue": "x"}}}} "#
        );
        for step in 1..=text.len() {
            let (items, parser) = read(&text, step)?;
            assert_eq!(items, [first, "{}"], "in steps of {step}");
            assert!(parser.place == Place::End && parser.position.next == "x");
        }
        Ok(())
    }

    #[test]
    fn an_empty_list_may_have_null_for_items_and_other_text_is_no_list() {
        assert!(
            read(r#"{"items":null}"#, 3).is_ok_and(|(items, it)| items.is_empty() && it.place == Place::End)
        );
        assert!(read("<html>", 3).is_err() && read(r#"{"items":[{]}"#, 20).is_err());
    }
}
