//! Globs and regular expressions, and the choice of formats by them.

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::strings::suggestion;
use crate::format::Format;
use crate::format::description::Description;

/// The kernel's globs: `*`, `?`, `[a-c]`, `[!a]`, and a backslash to escape.
pub(super) fn glob_matches(mut glob: &[u8], mut text: &[u8]) -> bool {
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
    pub(super) fn new(basic: &str, is_anchored: bool) -> Result<Regex> {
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
            Error::invalid(format!(
                "bad regular expression: {}",
                cause.rsplit("error: ").next().unwrap_or_default()
            ))
        })
    }

    pub(super) fn matches(&self, text: &[u8]) -> bool {
        self.0.is_match(text)
    }
}

#[cfg(not(feature = "regex"))]
impl Regex {
    pub(super) fn new(_: &str, _: bool) -> Result<Regex> {
        Err(Error::invalid(
            "regular expressions need tracedat's feature `regex`; a glob does not",
        ))
    }

    pub(super) fn matches(&self, _: &[u8]) -> bool {
        unreachable!("none can be made")
    }
}

/// A name, a glob or a regular expression. Case does not matter.
fn name_matcher(pattern: &str) -> Result<impl Fn(&str) -> bool> {
    let is_regex = pattern.contains(['.', '\\', '^', '$']) || pattern.contains("]*");
    let regex = if is_regex {
        Some(Regex::new(pattern, true)?)
    } else {
        None
    };
    let glob = pattern.to_ascii_lowercase();
    Ok(move |name: &str| match &regex {
        Some(regex) => regex.matches(name.as_bytes()),
        None => glob_matches(glob.as_bytes(), name.to_ascii_lowercase().as_bytes()),
    })
}

/// The formats that the comma-separated `patterns` at the start of `text` choose. Each must choose some.
pub(super) fn select_formats<'f>(
    formats: &[&'f Format],
    patterns: &str,
    text: &str,
) -> Result<Vec<&'f Format>> {
    let mut is_chosen = vec![false; formats.len()];
    let mut start = 0;
    for part in patterns.split(',') {
        let pattern = part.trim();
        let at = start + part.len() - part.trim_start().len();
        mark_matches(pattern, formats, &mut is_chosen)
            .map_err(|error| error.pointing(text, at..at + pattern.len()))?;
        start += part.len() + 1;
    }
    Ok(formats
        .iter()
        .zip(is_chosen)
        .filter(|(_, is_chosen)| *is_chosen)
        .map(|(format, _)| *format)
        .collect())
}

/// Sets `is_chosen` for each format that `pattern` matches. `SYSTEM/EVENT` must match in both
/// parts, and a pattern without a slash may match either the system or the event.
fn mark_matches(pattern: &str, formats: &[&Format], is_chosen: &mut [bool]) -> Result<()> {
    if pattern.is_empty() || pattern.contains([' ', '=', '<', '>']) {
        return Err(Error::invalid(
            "expected an event, as in `sched_switch: next_pid == 0`",
        ));
    }
    let needs_both = pattern.contains('/');
    let (system, name) = pattern.split_once('/').unwrap_or((pattern, pattern));
    let is_system = name_matcher(system)?;
    let is_name = name_matcher(name)?;
    let mut found_any = false;
    for (format, is_chosen) in formats.iter().zip(is_chosen) {
        let has_system = is_system(format.system())
            || (format.system() == Description::UNNAMED_SYSTEM && format.name() == name);
        let has_name = format.description.names().any(&is_name);
        let is_match = if needs_both {
            has_system && has_name
        } else {
            has_system || has_name
        };
        if is_match {
            *is_chosen = true;
            found_any = true;
        }
    }
    if found_any {
        return Ok(());
    }
    let known = formats
        .iter()
        .flat_map(|format| [format.to_string(), format.system().to_owned()]);
    let hint = suggestion(name, known);
    Err(Error::new(
        ErrorKind::NotFound,
        format!("no event or system matches `{pattern}`{hint}"),
    ))
}
