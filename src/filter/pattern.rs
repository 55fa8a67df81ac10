//! Globs and regular expressions, and the choice of formats by them.

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::strings::suggestion;
use crate::format::Format;

/// The kernel's globs: `*`, `?`, `[a-c]`, `[!a]`, and a backslash to escape.
pub(super) fn glob_matches(mut glob: &[u8], mut text: &[u8]) -> bool {
    let mut retry = None;
    loop {
        let rest = match (glob, text.first()) {
            ([b'*'], _) | ([], None) => return true,
            ([b'*', rest @ ..], _) => {
                (glob, retry) = (rest, Some((rest, text)));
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
        (glob, text) = match (rest, retry) {
            (Some(rest), _) => (rest, &text[1..]),
            (None, Some((after_star, [_, later @ ..]))) => *retry.insert((after_star, later)),
            (None, _) => return false,
        };
    }
}

/// The first member may be a `]` itself.
fn class_end(class: &[u8]) -> Option<usize> {
    let first = usize::from(class.starts_with(b"!")) + 1;
    Some(first + class.get(first..)?.iter().position(|&byte| byte == b']')?)
}

/// Returns the glob after the class.
fn class_matches(class: &[u8], byte: u8) -> Option<&[u8]> {
    let (end, is_negated) = (class_end(class)?, class.starts_with(b"!"));
    let (mut members, mut found) = (&class[usize::from(is_negated)..end], false);
    while let [low, b'-', high, rest @ ..] | [low @ high, rest @ ..] = members {
        (found, members) = (found || (*low..=*high).contains(&byte), rest);
    }
    (found != is_negated).then_some(&class[end + 1..])
}

/// A POSIX basic regular expression that ignores case, as trace-cmd's are.
#[derive(Clone, Debug)]
pub(crate) struct Regex(#[cfg(feature = "regex")] regex::bytes::Regex);

#[cfg(feature = "regex")]
impl Regex {
    pub(super) fn new(basic: &str, is_anchored: bool) -> Result<Regex> {
        const SWAPPED: &str = "+?|(){}";
        let (mut modern, mut chars) = (String::new(), basic.chars());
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
    let (regex, glob) = (
        is_regex.then(|| Regex::new(pattern, true)).transpose()?,
        pattern.to_ascii_lowercase(),
    );
    Ok(move |name: &str| match &regex {
        Some(regex) => regex.matches(name.as_bytes()),
        None => glob_matches(glob.as_bytes(), name.to_ascii_lowercase().as_bytes()),
    })
}

/// The formats that the comma-separated patterns in `text[..end]` choose. Each must choose some.
pub(super) fn select_formats<'f>(
    formats: &[&'f Format],
    text: &str,
    end: usize,
) -> Result<Vec<&'f Format>> {
    let (mut is_chosen, mut start) = (vec![false; formats.len()], 0);
    for spaced in text[..end].split(',') {
        let (pattern, at) = (
            spaced.trim(),
            start + spaced.len() - spaced.trim_start().len(),
        );
        start += spaced.len() + 1;
        let pointing = |error: Error| error.pointing(text, at..at + pattern.len());
        if pattern.is_empty() || pattern.contains([' ', '=', '<', '>']) {
            return Err(pointing(Error::invalid(
                "expected an event, as in `sched_switch: next_pid == 0`",
            )));
        }
        let (system, name) = pattern.split_once('/').unwrap_or((pattern, pattern));
        let (is_system, is_name) = (
            name_matcher(system).map_err(pointing)?,
            name_matcher(name).map_err(pointing)?,
        );
        let mut count = 0;
        for (format, is_chosen) in formats.iter().zip(&mut is_chosen) {
            let has_system = is_system(format.system())
                || format.system() == crate::description::Description::UNNAMED_SYSTEM
                    && format.name() == name;
            if usize::from(has_system) + usize::from(is_name(format.name()))
                > usize::from(pattern.contains('/'))
            {
                (*is_chosen, count) = (true, count + 1);
            }
        }
        if count == 0 {
            let hint = suggestion(
                name,
                formats
                    .iter()
                    .flat_map(|format| [format.to_string(), format.system().to_owned()]),
            );
            return Err(pointing(Error::new(
                ErrorKind::NotFound,
                format!("no event or system matches `{pattern}`{hint}"),
            )));
        }
    }
    Ok(formats
        .iter()
        .zip(is_chosen)
        .filter(|(_, is_chosen)| *is_chosen)
        .map(|(format, _)| *format)
        .collect())
}
