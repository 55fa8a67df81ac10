//! Text traces. Each line is parsed once, when the trace is opened, into a payload with binary fields.
//!
//! A payload has the common fields, a word with a bit for each field that the line has, the fields,
//! and then the message, which text fields point into.

mod frames;
mod graph;
mod header;
mod identify;
mod kinds;
mod known;
mod pairs;
mod parser;
mod remarks;
mod spelling;
mod tracers;
mod wrappers;
mod writer;

use std::io::{BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::contents::Contents;
use super::open::Settings;
use crate::base::error::{Error, Result};

const BUFFER_SIZE: usize = 256 << 10;
/// The rest of a longer line is passed over.
const LONGEST_LINE: u64 = 128 << 10;
/// A web page has some megabytes of scripts before its trace. An endless text must end somewhere.
const LONGEST_TITLE: u64 = 64 << 20;

pub(crate) fn read(stream: impl Read, settings: &Settings) -> Result<Contents> {
    let mut decoded = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(stream);
    let mut start = Vec::new();
    decoded.by_ref().take(4096).read_to_end(&mut start)?;
    let unquoted = start
        .strip_prefix(b"\"")
        .filter(|_| wrappers::is_escaped(&start))
        .unwrap_or(&start);
    let mut text = BufReader::with_capacity(BUFFER_SIZE, unquoted.chain(decoded));

    if wrappers::is_json(&start) {
        if !wrappers::seek_json_trace(&mut text)? {
            return Err(Error::unsupported(
                "this JSON has no text of the kernel's events under `systemTraceEvents`",
            ));
        }
    } else if !wrappers::is_escaped(&start) {
        let line_end = if start.contains(&b'\r') && !start.trim_ascii_end().contains(&b'\n') {
            b'\r'
        } else {
            b'\n'
        };
        return read_lines(text, line_end, settings);
    }
    read_lines(
        BufReader::with_capacity(BUFFER_SIZE, wrappers::Unescaped::new(text)),
        b'\n',
        settings,
    )
}

fn read_lines(text: impl BufRead, line_end: u8, settings: &Settings) -> Result<Contents> {
    let mut lines = text.take(LONGEST_TITLE);
    let mut parser = parser::Parser::new(settings.limits);
    let mut line = Vec::new();
    let mut has_line_end = true;
    while lines
        .by_ref()
        .take(LONGEST_LINE)
        .read_until(line_end, &mut line)?
        > 0
    {
        has_line_end = line.ends_with(&[line_end]) || lines.skip_until(line_end)? > 0;
        if lines.limit() == 0 {
            return Err(parser.refusal());
        }
        parser.add_line(without_line_end(&line))?;
        if parser.has_events() {
            lines.set_limit(u64::MAX);
            add_buffered_lines(&mut lines, line_end, &mut parser)?;
        }
        line.clear();
    }
    parser.finish(has_line_end, settings)
}

/// Parses the whole lines that are in the buffer, without a copy.
fn add_buffered_lines(
    text: &mut impl BufRead,
    line_end: u8,
    parser: &mut parser::Parser,
) -> Result<()> {
    let buffer = text.fill_buf()?;
    let mut start = 0;
    for end in memchr::memchr_iter(line_end, buffer) {
        let line = &buffer[start..end.min(start + LONGEST_LINE as usize)];
        parser.add_line(without_line_end(line))?;
        start = end + 1;
    }
    text.consume(start);
    Ok(())
}

fn without_line_end(mut line: &[u8]) -> &[u8] {
    while let [start @ .., b'\n' | b'\r'] = line {
        line = start;
    }
    line
}
