//! Reading the agent's server-sent events.

use std::collections::VecDeque;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use strum::VariantNames;

use crate::ClientError;
use davit_api::Event;

pub struct Events {
    body: Incoming,
    reader: Reader,
}

#[derive(Default)]
struct Reader {
    unfinished: Vec<u8>,
    events: VecDeque<Event>,
}

impl Events {
    pub(crate) fn new(body: Incoming) -> Self {
        let reader = Reader::default();
        Self { body, reader }
    }

    /// `None` once the agent has ended the stream.
    pub async fn next(&mut self) -> Result<Option<Event>, ClientError> {
        while self.reader.events.is_empty()
            && let Some(frame) = self.body.frame().await
        {
            self.reader.feed(&frame?.into_data().unwrap_or_default())?;
        }
        Ok(self.reader.events.pop_front())
    }
}

impl Reader {
    fn feed(&mut self, bytes: &[u8]) -> Result<(), serde_json::Error> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.unfinished.extend_from_slice(piece);
            if piece.ends_with(b"\n")
                && let Some(json) = std::mem::take(&mut self.unfinished).strip_prefix(b"data:")
            {
                self.events.extend(parse(json)?);
            }
        }
        Ok(())
    }
}

/// Types of a later agent are passed over, and so are tasks that cannot be read. To pass over any
/// other known object would be to take it for absent, so that is an error.
fn parse(json: &[u8]) -> Result<Option<Event>, serde_json::Error> {
    serde_json::from_slice(json).map(Some).or_else(|error| {
        let value: serde_json::Value = serde_json::from_slice(json)?;
        let kind = value["type"].as_str().unwrap_or_default();
        let known = kind != "task" && Event::VARIANTS.contains(&kind);
        if known { Err(error) } else { Ok(None) }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_read_however_they_are_cut_and_later_kinds_are_passed_over() {
        let text = "data: {\"type\":\"later\",\"object\":1}\n\n\
                    event: synced\ndata: {\"type\":\"synced\",\"object\":{}}\n\n";
        for size in 1..text.len() {
            let mut reader = Reader::default();
            (text.as_bytes().chunks(size)).for_each(|piece| reader.feed(piece).unwrap());
            assert_eq!(reader.events, [Event::Synced {}]);
        }
        assert!(parse(br#"{"type":"volume","object":{}}"#).is_err());
        assert!(parse(br#"{"type":"nodeRemoved","object":{}}"#).is_err());
        assert!(parse(br#"{"type":"task","object":{}}"#).is_ok());
    }
}
