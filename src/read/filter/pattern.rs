//! The choice of formats by globs and regular expressions.

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::strings::suggestion;
use crate::base::syntax::{Regex, glob_matches};
use crate::format::Format;
use crate::format::description::Description;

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
