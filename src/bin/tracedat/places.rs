//! Where each argument stood. Some of trace-cmd's apply to the file before them, or to the filters
//! after them, and the derived parser forgets their order.

use std::sync::OnceLock;

use clap::ArgMatches;

static SUBCOMMAND: OnceLock<ArgMatches> = OnceLock::new();

pub(crate) fn remember(matches: &ArgMatches) {
    match matches.subcommand() {
        Some((_, subcommand)) => remember(subcommand),
        None => _ = SUBCOMMAND.set(matches.clone()),
    }
}

/// The place of each value of the argument with this id.
pub(crate) fn places_of(id: &str) -> Vec<usize> {
    SUBCOMMAND
        .get()
        .and_then(|matches| matches.indices_of(id))
        .into_iter()
        .flatten()
        .collect()
}

/// Which of the files given with `-i` comes last before `place`.
pub(crate) fn input_before(place: usize) -> Option<usize> {
    places_of("input").iter().rposition(|&input| input < place)
}
