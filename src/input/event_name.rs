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
