//! What to use in place of the commands and options of trace-cmd that tracedat does not have.

use clap::error::{ContextKind, ContextValue};

const RECORDS: &str = "tracedat only reads traces; record them with trace-cmd";

const REPLACEMENTS: &[(&[&str], &str)] = &[
    (
        &["split", "convert", "restore"],
        "use `tracedat export --format dat -o OUT`, with --from, --to, --cpu or -F to cut",
    ),
    (
        &["dump", "-e", "--version", "--boundary"],
        "use `tracedat info`",
    ),
    (&["sqlhist"], "use `tracedat synth` or `tracedat hist`"),
    (
        &["profile", "--profile", "-G", "--by-comm"],
        "use `tracedat sched`, `softirq`, `functions`, `syscalls` or `flame --off-cpu`",
    ),
    (&["-H"], "use `tracedat synth`"),
    (
        &["check-events", "--check-events"],
        "use `tracedat info --formats`",
    ),
    (&["--ts-check"], "use `tracedat check`"),
    (&["list"], "use `tracedat report -E`"),
    (
        &["-O", "options", "-n"],
        "there are no plugins; `report --graph` nests calls, and `-N` shows the kernel's messages alone",
    ),
    (
        &["-V", "--verbose", "--debug"],
        "remarks are shown by default; `tracedat check` tells all that is wrong with a file",
    ),
    (
        &[
            "record", "extract", "start", "stop", "reset", "show", "stream", "stat", "listen",
        ],
        RECORDS,
    ),
];

/// The sentence for an unknown command or option, if it is one of trace-cmd's.
pub(crate) fn for_error(error: &clap::Error) -> Option<String> {
    let ContextValue::String(name) = error
        .get(ContextKind::InvalidArg)
        .or(error.get(ContextKind::InvalidSubcommand))?
    else {
        return None;
    };
    let (_, advice) = REPLACEMENTS
        .iter()
        .find(|(names, _)| names.contains(&name.as_str()))?;
    Some(format!("`{name}` is trace-cmd's; {advice}"))
}
