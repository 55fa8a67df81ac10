//! What the operators of a condition do: globs, regular expressions and arithmetic.

use crate::Result;
use crate::base::faults::invalid;

/// The kernel's globs: `*`, `?`, `[a-c]`, `[!a]`, and a backslash to escape.
pub(crate) fn glob_matches(mut glob: &[u8], mut text: &[u8]) -> bool {
    // The glob after the last `*` and the text that it was tried on, to backtrack to.
    let mut retry = None;
    loop {
        // The rest of the glob, if its first element matches the first byte of the text.
        let rest = match (glob, text.first()) {
            ([b'*'], _) | ([], None) => return true,
            ([b'*', rest @ ..], _) => {
                glob = rest;
                retry = Some((rest, text));
                continue;
            }
            ([b'?', rest @ ..], Some(_)) => Some(rest),
            ([b'[', class @ ..], Some(&byte)) if class_end(class).is_some() => {
                class_matches(class, byte)
            }
            ([b'\\', wanted, rest @ ..] | [wanted, rest @ ..], Some(byte)) => {
                (wanted == byte).then_some(rest)
            }
            _ => None,
        };
        if let Some(rest) = rest {
            glob = rest;
            text = &text[1..];
        } else if let Some((after_star, [_, later @ ..])) = retry {
            // Let the last `*` take one more byte.
            glob = after_star;
            text = later;
            retry = Some((after_star, later));
        } else {
            return false;
        }
    }
}

/// The position of the `]` that closes a class. The first member may be a `]` itself.
fn class_end(class: &[u8]) -> Option<usize> {
    let first = usize::from(class.starts_with(b"!")) + 1;
    Some(first + class.get(first..)?.iter().position(|&byte| byte == b']')?)
}

/// Returns the glob after the class, if `byte` matches the class.
fn class_matches(class: &[u8], byte: u8) -> Option<&[u8]> {
    let end = class_end(class)?;
    let is_negated = class.starts_with(b"!");
    let mut members = &class[usize::from(is_negated)..end];
    let mut found = false;
    // A single member is a range from itself to itself.
    while let [low, b'-', high, rest @ ..] | [low @ high, rest @ ..] = members {
        found |= (*low..=*high).contains(&byte);
        members = rest;
    }
    (found != is_negated).then_some(&class[end + 1..])
}

/// A POSIX basic regular expression that ignores case, as trace-cmd's are.
#[derive(Clone, Debug)]
pub(crate) struct Regex(#[cfg(feature = "regex")] regex::bytes::Regex);

#[cfg(feature = "regex")]
impl Regex {
    pub(crate) fn new(basic: &str, is_anchored: bool) -> Result<Regex> {
        // These are operators after a backslash in the basic syntax, and without one in the modern.
        const SWAPPED: &str = "+?|(){}";
        let mut modern = String::new();
        let mut chars = basic.chars();
        while let Some(c) = chars.next() {
            match c {
                '\\' => match chars.next().unwrap_or('\\') {
                    operator if SWAPPED.contains(operator) => modern.push(operator),
                    other => modern.extend(['\\', other]),
                },
                _ if SWAPPED.contains(c) || c == '*' && modern.is_empty() => {
                    modern.extend(['\\', c])
                }
                _ => modern.push(c),
            }
        }
        let modern = if is_anchored {
            format!("^(?:{modern})$")
        } else {
            modern
        };
        let regex = regex::bytes::RegexBuilder::new(&modern)
            .case_insensitive(true)
            .unicode(false)
            .size_limit(1 << 18)
            .build();
        regex.map(Regex).map_err(|error| {
            let cause = error.to_string();
            invalid(format!(
                "bad regular expression: {}",
                cause.rsplit("error: ").next().unwrap_or_default()
            ))
        })
    }

    pub(crate) fn matches(&self, text: &[u8]) -> bool {
        self.0.is_match(text)
    }
}

#[cfg(not(feature = "regex"))]
impl Regex {
    pub(crate) fn new(_: &str, _: bool) -> Result<Regex> {
        Err(invalid(
            "regular expressions need tracedat's feature `regex`; a glob does not",
        ))
    }

    pub(crate) fn matches(&self, _: &[u8]) -> bool {
        unreachable!("none can be made")
    }
}

/// Applies the operator whose first character is `op`. Returns `None` if there is no result, as for
/// a division by zero.
pub(crate) fn calculate(left: i128, op: u8, right: i128) -> Option<i128> {
    let shift = || u32::try_from(right).ok().filter(|&shift| shift < 64);
    Some(match op {
        b'&' => left & right,
        b'|' => left | right,
        b'^' => left ^ right,
        b'+' => left.checked_add(right)?,
        b'-' => left.checked_sub(right)?,
        b'*' => left.checked_mul(right)?,
        b'/' => left.checked_div(right)?,
        b'%' => left.checked_rem(right)?,
        b'<' => left << shift()?,
        _ => left >> shift()?,
    })
}
