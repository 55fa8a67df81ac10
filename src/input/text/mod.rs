//! Text traces. Each line is parsed once, when the trace is opened, into a payload with binary fields.
//!
//! A payload has the common fields, a word with a bit for each field that the line has, the fields,
//! and then the message, which text fields point into.

mod encoding;
mod header;
mod kinds;
mod known;
mod parser;
mod store;

use std::io::{BufRead, BufReader, Read};

use super::contents::Contents;
use crate::base::error::Result;
use crate::base::limits::Limits;

pub(crate) use encoding::looks_like_utf16;

/// The rest of a longer line is passed over.
const LONGEST_LINE: u64 = 128 << 10;

/// A web page has some megabytes of scripts before its trace. An endless text must end somewhere.
const LONGEST_TITLE: u64 = 64 << 20;

pub(crate) fn read(mut stream: impl Read, limits: Limits) -> Result<Contents> {
    let mut start = Vec::new();
    stream.by_ref().take(512).read_to_end(&mut start)?;
    let text = BufReader::with_capacity(256 << 10, encoding::as_utf8(&start, stream));
    let mut lines = text.take(LONGEST_TITLE);
    let mut parser = parser::Parser::new(limits);
    let mut line = Vec::new();
    let mut has_line_end = true;
    while lines
        .by_ref()
        .take(LONGEST_LINE)
        .read_until(b'\n', &mut line)?
        > 0
    {
        has_line_end = line.ends_with(b"\n") || lines.skip_until(b'\n')? > 0;
        if lines.limit() == 0 {
            return Err(parser.refusal());
        }
        let ending = line
            .iter()
            .rev()
            .take_while(|byte| matches!(byte, b'\n' | b'\r'))
            .count();
        parser.add_line(&line[..line.len() - ending])?;
        if parser.has_events() {
            lines.set_limit(u64::MAX);
        }
        line.clear();
    }
    parser.finish(has_line_end)
}
