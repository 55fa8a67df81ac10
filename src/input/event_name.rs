//! The names that perf gives to events.

/// Whether `text` is what may follow a name, as in `cycles:ppp`.
fn is_modifiers(text: &str) -> bool {
    text.bytes()
        .all(|letter| b"ukhIGHpPSDWebRX".contains(&letter))
}

/// The system, if it is a tracepoint, and the name in `sched:sched_switch`, `cycles:u` or
/// `cpu/cycles,period=9/u`.
pub(super) fn split_perf_name(written: &str) -> (Option<&str>, &str) {
    let (head, terms) = written.split_once('/').unwrap_or((written, ""));
    let mut parts = head.split(':');
    let first = parts.next().unwrap_or(head);
    if let Some(name) = parts.next().filter(|second| !is_modifiers(second)) {
        return (Some(first), name);
    }
    // Between the slashes stands an event of the unit before them, or only settings of an event.
    match terms.split(['/', ',', ':']).next() {
        Some(event) if !event.is_empty() && !event.contains('=') => (None, event),
        _ => (None, first),
    }
}

/// The name of what is no tracepoint, without its modifiers and settings. It may have colons of its own, as
/// `mem:0x1000:rw` has.
#[cfg(feature = "perf")]
pub(super) fn counter_name(written: &str) -> &str {
    const SETTINGS: [&str; 9] = [
        "period",
        "freq",
        "call-graph",
        "stack-size",
        "max-stack",
        "time",
        "branch_type",
        "nr",
        "ldlat",
    ];
    let Some((unit, rest)) = written
        .split_once('/')
        .filter(|(_, rest)| rest.contains('/'))
    else {
        let mut name = written;
        while let Some((start, _)) = name
            .rsplit_once(':')
            .filter(|(start, end)| !start.is_empty() && is_modifiers(end))
        {
            name = start;
        }
        return name;
    };
    let terms = rest.rsplit_once('/').map_or(rest, |(terms, _)| terms);
    let is_setting = |term: &str| {
        term.is_empty()
            || term
                .split_once('=')
                .is_some_and(|(key, _)| SETTINGS.contains(&key))
    };
    match Vec::from_iter(terms.split(',').filter(|term| !is_setting(term)))[..] {
        [] => unit,
        [event] if !event.contains('=') => counter_name(event),
        // Only all the terms together say what a raw event counts.
        _ => &written[..unit.len() + terms.len() + 2],
    }
}
