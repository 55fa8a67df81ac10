//! Cuts the lines of a text into pieces, and has them parsed on any number of threads.
//!
//! A piece starts with the first line of an event whose time differs from that before it. So no call
//! chain and no tie reaches over a cut. A worker parses a piece with a copy of what is known so far.
//! If the piece turns out to change that, as a new kind of event does, it is parsed again in its turn.
//!
//! The cuts depend on the text alone, so the trace is the same with any number of threads. A text with
//! no place to cut, such as a function graph, is parsed by one.

use std::borrow::Cow;
use std::io::{BufRead, Read};

use super::header::Header;
use super::parser::Parser;
use super::wrappers::ESCAPE;
use super::{LONGEST_LINE, without_line_end};
use crate::base::error::Result;
use crate::base::executor::with_threads;

const PIECE_SIZE: usize = 1 << 20;
/// How far beyond that size a place to cut is looked for.
const SEARCH_SIZE: usize = 64 << 10;

pub(super) enum Text<'t> {
    Mapped(&'t [u8]),
    /// With what has been read beyond the last piece.
    Streamed(Box<dyn BufRead + 't>, Vec<u8>),
}

struct Piece<'t> {
    lines: Cow<'t, [u8]>,
    ends_at_cut: bool,
}

impl<'t> Text<'t> {
    fn next_piece(&mut self, line_end: u8) -> Result<Option<Piece<'t>>> {
        const WANTED: usize = PIECE_SIZE + SEARCH_SIZE;
        let cut;
        let lines = match self {
            Text::Mapped(rest) => {
                let beyond = rest.get(WANTED - 1..).unwrap_or_default();
                let end = memchr::memchr(line_end, beyond).map_or(rest.len(), |at| WANTED + at);
                cut = find_cut(&rest[..end], line_end);
                let lines;
                (lines, *rest) = rest.split_at(cut.unwrap_or(end));
                Cow::Borrowed(lines)
            }
            Text::Streamed(stream, rest) => {
                let mut lines = std::mem::take(rest);
                let missing = WANTED.saturating_sub(lines.len());
                stream.take(missing as u64).read_to_end(&mut lines)?;
                if !lines.ends_with(&[line_end]) {
                    stream.take(LONGEST_LINE).read_until(line_end, &mut lines)?;
                }
                if !lines.ends_with(&[line_end]) && stream.skip_until(line_end)? > 0 {
                    lines.push(line_end);
                }
                cut = find_cut(&lines, line_end);
                *rest = lines.split_off(cut.unwrap_or(lines.len()));
                Cow::Owned(lines)
            }
        };
        let ends_at_cut = cut.is_some();
        Ok((!lines.is_empty()).then_some(Piece { lines, ends_at_cut }))
    }
}

fn find_cut(text: &[u8], line_end: u8) -> Option<usize> {
    let mut ends = memchr::memchr_iter(line_end, text.get(PIECE_SIZE..)?).map(|at| PIECE_SIZE + at);
    let mut start = ends.next()? + 1;
    let mut last_time = None;
    for end in ends {
        let line = &text[start..end];
        // A line with a tab may be a frame, and these others are changed before they are parsed.
        let is_plain =
            !line.starts_with(b"\t") && !line.iter().any(|byte| matches!(*byte, ESCAPE | b'\\'));
        if let Some(header) = Header::parse(without_line_end(line)).filter(|_| is_plain)
            && last_time
                .replace(header.time)
                .is_some_and(|last| last != header.time)
        {
            return Some(start);
        }
        start = end + 1;
    }
    None
}

fn add_lines(parser: &mut Parser, lines: &[u8], line_end: u8) -> Result<()> {
    let unended = (!lines.ends_with(&[line_end])).then_some(lines.len());
    let may_be_odd = memchr::memchr2(ESCAPE, 0, lines).is_some();
    let mut start = 0;
    for end in memchr::memchr_iter(line_end, lines).chain(unended) {
        let line = &lines[start..end.min(start + LONGEST_LINE as usize)];
        parser.add_line(without_line_end(line), may_be_odd)?;
        start = end + 1;
    }
    Ok(())
}

/// Returns whether the last line has its end, or `None` if there is no line.
pub(super) fn parse_pieces(
    mut text: Text<'_>,
    line_end: u8,
    parser: &mut Parser,
    threads: usize,
) -> Result<Option<bool>> {
    let mut next = text.next_piece(line_end)?;
    let has_cuts = next
        .as_ref()
        .is_some_and(|piece| piece.lines.len() >= PIECE_SIZE);
    with_threads(if has_cuts { threads } else { 1 }, |executor| {
        let mut jobs = executor.queue();
        let (mut starts_at_cut, mut has_line_end) = (false, None);
        loop {
            while !jobs.is_full()
                && let Some(piece) = next.take()
            {
                let is_apart =
                    std::mem::replace(&mut starts_at_cut, piece.ends_at_cut) && starts_at_cut;
                let helper = if is_apart && threads > 1 {
                    parser.fork()
                } else {
                    None
                };
                jobs.push(move || {
                    let parse = |mut helper| {
                        add_lines(&mut helper, &piece.lines, line_end).ok()?;
                        helper.end_piece().ok().map(|()| helper)
                    };
                    (helper.and_then(parse), is_apart, piece)
                });
                next = text.next_piece(line_end)?;
            }
            let Some((helper, is_apart, piece)) = jobs.pop() else {
                return Ok(has_line_end);
            };
            has_line_end = Some(piece.lines.ends_with(&[line_end]));
            let add = |parser: &mut Parser| add_lines(parser, &piece.lines, line_end);
            match helper.filter(|helper| parser.can_join(helper)) {
                Some(helper) => parser.join(helper)?,
                None if is_apart => parser.parse_apart(add)?,
                None => add(parser)?,
            }
            if piece.ends_at_cut {
                parser.end_piece()?;
            }
        }
    })
}
