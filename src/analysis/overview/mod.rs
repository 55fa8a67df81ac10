//! The first look at an unknown trace: what it holds, and what in it is slow.
//!
//! ```text
//! one pass ── totals and worst cases ── rules ── suspects ── a short path for each ── findings
//! ```

mod contents;
mod findings;
mod rules;
mod suspects;
mod watch;

use super::machines::{Machines, traced_time};
use super::model::Wants;
use super::occupancy::length;
use super::selection::Selection;
use super::together::{Both, Optional};
use super::words::counted;
use super::{block, locks, markers, memory};
use crate::base::faults::invalid;
use crate::base::strings::printable;
use crate::table::{Cell, ColumnKind, Columns, Table};
use crate::{Result, Scan};
use findings::Finding;
use suspects::Suspects;
use watch::Watch;

/// What was recorded, how far it can be trusted, and what in it is slow.
///
/// It looks for long waits for a CPU, priority inversions, stalls in `D`, long or frequent interrupts, slow spans and devices,
/// contended locks, memory that was not freed, and saturated CPUs. All that shares one pass. Then it
/// [explains](crate::Explanation) a short time around each finding, to name its culprit.
///
/// ```
/// use tracedat::{Cell, Overview, Selection, Trace};
///
/// let trace = Trace::open("testdata/causes/inv.dat")?;
/// let overview = Overview::of(&trace, &Selection::new())?;
/// assert_eq!(overview.table().rows()[0][0], Cell::Text("inversion".into()));
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Overview {
    summary: Vec<String>,
    table: Table,
}

impl Overview {
    /// The overview of the selected tasks, CPUs and times. A filter is an error, and so is a clock that only counts.
    pub fn of<'t>(source: impl Into<Scan<'t>>, selection: &Selection) -> Result<Overview> {
        let source = selection.in_buffers(source.into())?;
        if !source.clock().is_nanoseconds() {
            let clock = source.clock();
            return Err(invalid(format!(
                "nothing can be called slow on the clock {clock}, which only counts; give its frequency"
            )));
        }
        selection.require_every_event()?;
        let scope = selection.scope(&source)?;
        let timeline = &scope.timeline;
        let model = timeline
            .model(Wants {
                interrupts: true,
                ..Wants::default()
            })
            .ok();
        let model = model.filter(|model| model.tells_who_ran());
        let names = model
            .as_ref()
            .map(|model| model.names.clone())
            .unwrap_or_default();
        let (spans, devices) = (markers::plan(&scope)?, block::plan(&scope)?);
        let (waits, holdings) = (locks::plan(&scope)?, memory::plan(&scope)?);
        let count = contents::Count::new(&source);
        let follow = model
            .as_ref()
            .map(|model| model.analysis(|| Watch::new(timeline, &names)));
        let analyses = Both(
            Both(&count, Optional(follow, |found| found)),
            Both(
                Both(markers::summaries(&spans), block::summaries(&devices)),
                Both(locks::summaries(&waits), memory::holdings(&holdings)),
            ),
        );
        let scan = source
            .clone()
            .distinct()
            .learn_task_names()
            .time_range(..=*timeline.times().end());
        let traced = traced_time(&source, timeline.times());
        let ((contents, watched), ((spans, devices), (waits, holdings))) = scan.fold(&analyses)?;

        let mut summary = vec![count.describe(&contents, &source, traced)];
        summary.push(match contents.gaps {
            0 => "No events were lost.".to_owned(),
            gaps => format!("Events are missing in {}.", counted(gaps, "place")),
        });
        summary.push(
            match watched.as_ref().map(|(_, coverage)| coverage.remark()) {
                Some(None) => "It shows what every task did.".to_owned(),
                Some(Some(remark)) => format!("It may hide some waits, since {remark}."),
                None => {
                    "It has no sched_switch, so it cannot show who waited for what; record sched."
                        .to_owned()
                }
            },
        );
        let lacking = [
            (spans.as_ref().is_none_or(Vec::is_empty), "marked spans"),
            (devices.as_ref().is_none_or(Vec::is_empty), "block requests"),
            (waits.as_ref().is_none_or(Vec::is_empty), "lock contention"),
            (holdings.as_ref().is_none_or(Vec::is_empty), "allocations"),
        ];
        let lacking = Vec::from_iter(
            lacking
                .into_iter()
                .filter_map(|(lacks, what)| lacks.then_some(what)),
        );
        summary
            .extend((!lacking.is_empty()).then(|| format!("It has no {}.", lacking.join(", no "))));

        let mut suspects = Suspects {
            scan: &source,
            length: traced,
            found: Vec::new(),
        };
        if let Some((mut watch, _)) = watched {
            watch.finish();
            suspects.add_tasks(&watch);
            suspects.add_cpus(&watch, &names);
        }
        suspects.add_spans(spans.unwrap_or_default());
        suspects.add_devices(devices.unwrap_or_default());
        suspects.add_locks(waits.unwrap_or_default());
        suspects.add_memory(holdings.unwrap_or_default());
        let table = table_of(findings::findings(suspects.found, &source)?, &source);
        Ok(Overview { summary, table })
    }

    /// A few lines on what was recorded, and on how far it can be trusted.
    pub fn summary(&self) -> &[String] {
        &self.summary
    }

    /// The findings, the weightiest first. Each has its `kind`, `subject` and `culprit`, the start of its worst case in `at`, that
    /// case's `duration`, and the `command` that shows more. `detail` is a sentence, and `related` counts what was left out
    /// for having the same cause.
    pub fn table(&self) -> &Table {
        &self.table
    }
}

/// As a shell takes it for one word.
fn quoted(word: &str) -> String {
    let is_plain = word
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"/._+,=@-".contains(&byte));
    let word = if word.starts_with('-') {
        format!("./{word}")
    } else {
        word.to_owned()
    };
    if is_plain {
        word
    } else {
        format!("'{}'", word.replace('\'', "'\\''"))
    }
}

fn table_of(findings: Vec<Finding<'_>>, source: &Scan<'_>) -> Table {
    let machines = Machines::of(source);
    let command = |finding: &Finding<'_>| {
        let own = source
            .traces()
            .iter()
            .filter(|trace| machines.number(trace) == finding.suspect.machine);
        let files = own.filter_map(|trace| {
            Some(quoted(&printable(
                trace.path()?.as_os_str().as_encoded_bytes(),
            )))
        });
        Cell::text(
            Vec::from_iter(
                ["tracedat".to_owned(), finding.suspect.arguments.clone()]
                    .into_iter()
                    .chain(files),
            )
            .join(" "),
        )
    };
    Columns::<Finding<'_>>::new("overview")
        .text("kind", |finding| finding.suspect.kind)
        .text("subject", |finding| &finding.suspect.subject)
        .text("culprit", |finding| &finding.culprit)
        .timestamp("at", |finding| finding.suspect.times.start)
        .duration("duration", |finding| length(&finding.suspect.times))
        .column("command", ColumnKind::Text, command)
        .text("detail", |finding| &finding.suspect.detail)
        .signed("related", |finding| finding.related)
        .file(source.traces().len(), |finding| finding.suspect.machine)
        .table(findings)
}
