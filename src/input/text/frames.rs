//! The lines that list a call chain.

use std::io::Write;

use crate::base::strings::{find, parse_digits, split_once};

/// The kernel's frames and the program's, as [`FrameEncoding::Resolved`](crate::format::kernel::FrameEncoding) has them.
#[derive(Default)]
pub(super) struct Frames {
    pub(super) kernel: Vec<u8>,
    pub(super) user: Vec<u8>,
}

/// perf's `ADDRESS SYMBOL+0xOFFSET (FILE)`.
pub(super) struct PerfFrame<'l> {
    pub(super) address: u64,
    place: &'l [u8],
    file: &'l [u8],
}

/// Splits `TEXT (FILE)`. A symbol and a path may both have brackets of their own.
fn split_file(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let inside = text.strip_suffix(b")")?;
    let mut depth = 1;
    let balanced = inside.iter().rposition(|&byte| {
        depth += i32::from(byte == b')') - i32::from(byte == b'(');
        depth == 0
    });
    let opening = find(inside, b" (/").map(|space| space + 1).or(balanced)?;
    Some((
        inside[..opening].strip_suffix(b" ")?,
        &inside[opening + 1..],
    ))
}

impl<'l> PerfFrame<'l> {
    pub(super) fn parse(text: &'l [u8]) -> Option<PerfFrame<'l>> {
        let (text, file) = split_file(text).unwrap_or((text, b""));
        let (address, place) = split_once(text, b" ").unwrap_or((text, b""));
        Some(PerfFrame {
            address: parse_digits(address, 16)?,
            place,
            file,
        })
    }

    /// Takes a frame off the end of a message, if it has one.
    pub(super) fn split_off(message: &'l [u8]) -> (&'l [u8], Option<PerfFrame<'l>>) {
        let Some((before, file @ [b'/' | b'[', ..])) = split_file(message.trim_ascii_end()) else {
            return (message, None);
        };
        // The symbol may have spaces, so the address is the last word before it that is hex.
        let mut rest = before;
        while let Some(space) = rest.iter().rposition(|&byte| byte == b' ') {
            rest = &rest[..space];
            let start = rest
                .iter()
                .rposition(|&byte| byte == b' ')
                .map_or(0, |space| space + 1);
            if let Some(address) = parse_digits(&rest[start..], 16) {
                let frame = PerfFrame {
                    address,
                    place: &before[space + 1..],
                    file,
                };
                return (rest[..start].trim_ascii_end(), Some(frame));
            }
        }
        (message, None)
    }
}

/// `place` is `SYMBOL[+0xOFFSET[/0xSIZE]]`.
fn push(frames: &mut Vec<u8>, address: Option<u64>, place: &[u8], module: &[u8]) {
    let (symbol, offset) = split_once(place, b"+0x").unwrap_or((place, b""));
    let offset = split_once(offset, b"/").map_or(offset, |(offset, _size)| offset);
    if let Some(address) = address {
        _ = write!(frames, "{address:x}");
    }
    for part in [symbol, offset, module] {
        frames.push(b'\t');
        if !matches!(part, b"[unknown]" | b"[kernel.kallsyms]" | b"??") {
            frames.extend(part.iter().filter(|&&byte| byte != b'\t' && byte != b'\n'));
        }
    }
    frames.push(b'\n');
}

impl Frames {
    pub(super) fn clear(&mut self) {
        self.kernel.clear();
        self.user.clear();
    }

    pub(super) fn size(&self) -> usize {
        self.kernel.len().max(self.user.len())
    }

    pub(super) fn add_perf_frame(&mut self, frame: &PerfFrame<'_>) {
        let is_module = frame.file.ends_with(b".ko") || find(frame.file, b".ko.").is_some();
        let is_kernel = frame.address >> 63 == 1 || frame.file.starts_with(b"[kernel") || is_module;
        let side = if is_kernel {
            &mut self.kernel
        } else {
            &mut self.user
        };
        push(side, Some(frame.address), frame.place, frame.file);
    }

    /// What follows `=>`: an address alone, or `SYMBOL [[MODULE]] [<ADDRESS>]`, or trace-cmd's `SYMBOL (ADDRESS)`.
    pub(super) fn add_stack_frame(&mut self, is_user: bool, text: &[u8]) {
        let side = if is_user {
            &mut self.user
        } else {
            &mut self.kernel
        };
        let bare = match text {
            [b'<', digits @ .., b'>'] | [b'0', b'x', digits @ ..] => parse_digits(digits, 16),
            _ => parse_digits(text, 16).filter(|_| text.len() >= 8),
        };
        match bare {
            Some(0 | u64::MAX) => return,
            Some(address) => return push(side, Some(address), b"", b""),
            None if text == b"[FTRACE TRAMPOLINE]" => return push(side, None, text, b""),
            None => {}
        }
        let mut words = text.split(|&byte| byte == b' ');
        let place = words.next().unwrap_or(text);
        let (mut address, mut module) = (None, &b""[..]);
        for word in words {
            match word {
                [b'(', digits @ .., b')'] | [b'<', digits @ .., b'>'] => {
                    address = parse_digits(digits, 16)
                }
                [b'[', name @ .., b']'] => module = name,
                _ => {}
            }
        }
        // The option `sym-userobj` prints `FILE[+0xOFFSET]`.
        match place
            .strip_suffix(b"]")
            .and_then(|place| split_once(place, b"["))
        {
            Some((file, offset)) => push(side, address, offset, file),
            None => push(side, address, place, module),
        }
    }
}
