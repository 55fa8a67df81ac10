//! A copy of `/proc/kallsyms`, which may have been compressed, or saved by an editor or from a terminal.

use std::io::Read;

use super::layers::Layers;
use super::text::decoded;
use crate::base::error::{Error, Result};
use crate::base::limits::Limits;
use crate::base::strings::{lines, parse_digits};
use crate::format::kernel::Symbols;

/// Returns the symbols, and what there is to say of them.
pub(super) fn read_kallsyms(file: &[u8], limits: Limits) -> Result<(Symbols, Option<String>)> {
    let layers = Layers::new(limits, file.len() as u64);
    let mut saved = Vec::new();
    decoded(layers.take_off(file)?.stream).read_to_end(&mut saved)?;
    if let Some(damage) = layers.damage() {
        return Err(damage);
    }
    let text = with_plain_spacing(&saved);
    let is_symbol = |line: &[u8]| {
        let words = Vec::from_iter(line.split(|&byte| byte == b' '));
        matches!(words[..], [address, [_], _, ..] if parse_digits(address, 16).is_some() || address == b"(null)")
    };
    if !text.trim_ascii().is_empty() && !lines(&text).any(is_symbol) {
        return Err(Error::unsupported(
            "it is no symbol table: none of its lines has an address, a letter and a name, as those of /proc/kallsyms have",
        ));
    }
    let (symbols, malformed) = Symbols::parse(text);
    let remark = match malformed {
        _ if symbols.is_empty() => Some(
            "the symbol table that was given has no addresses; copy /proc/kallsyms as root"
                .to_owned(),
        ),
        Some(line) => Some(format!(
            "line {line} of the symbol table that was given is malformed"
        )),
        None => None,
    };
    Ok((symbols, remark))
}

/// Has LF for each line end, and one space between words.
fn with_plain_spacing(saved: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(saved.len());
    let line_end = if saved.contains(&b'\n') { b'\n' } else { b'\r' };
    for line in saved.split(|&byte| byte == line_end) {
        let words = line
            .split(u8::is_ascii_whitespace)
            .filter(|word| !word.is_empty());
        text.extend(Vec::from_iter(words).join(&b' '));
        text.push(b'\n');
    }
    text
}
