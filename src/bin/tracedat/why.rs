//! The `why` command.

use clap::Args;
use tracedat::{Context, DamageLog, Wakeup};

use crate::questions::Common;
use crate::results::Unit;
use crate::table::{TextTable, print_line};
use crate::{Outcome, remarks};

#[derive(Args)]
pub(crate) struct Why {
    /// Explain the wait that was under way at this time, instead of the worst
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    #[command(flatten)]
    common: Common,
}

impl Why {
    pub(crate) fn run(&self, damage: &DamageLog) -> Outcome {
        let Common {
            results,
            selection,
            reading,
        } = &self.common;
        if results.arranges() || results.output.format().is_some() {
            let at = self.at.as_deref().map(|time| ("at", time));
            return self.common.answer("why", at.as_slice(), damage);
        }
        reading.with_scan(damage, |scan| {
            let timeline = selection.timeline(scan.clone())?;
            let wakeup = match &self.at {
                Some(time) => Wakeup::at(&timeline, scan.parse_time(time)?)?,
                None => Wakeup::worst(&timeline)?,
            };
            let unit = Unit::of("why", &scan)?;
            remarks::on_table(&wakeup.table());
            print_wait(&wakeup, &unit)?;
            print_wakers(&wakeup, &unit)
        })
    }
}

fn or_dash(number: Option<i32>) -> String {
    number.map_or("-".to_owned(), |number| number.to_string())
}

fn describe(context: Context, name: &str, pid: Option<i32>) -> String {
    match (context, pid) {
        (Context::Task, Some(pid)) => format!("{name}-{pid}"),
        (Context::Idle, _) => "idle".to_owned(),
        (Context::Waking, _) => "the wakeup itself".to_owned(),
        (Context::Unknown, _) => format!("unknown: {name}"),
        _ => format!("{} {name}", context.name()),
    }
}

fn print_wait(wakeup: &Wakeup, unit: &Unit<'_>) -> Outcome {
    print_line(format!(
        "{}-{} (priority {}) was {} at {} and waited {} {} for CPU {}.",
        wakeup.task_name(),
        wakeup.pid(),
        or_dash(wakeup.priority()),
        wakeup.state(),
        unit.clock.format_time(wakeup.start()),
        unit.format(Some(wakeup.duration() as f64)),
        unit.name(),
        wakeup.cpu()
    ))?;
    let mut table = TextTable::new(1, &["ran instead", "priority", "CPU", "time", "share"]);
    for part in wakeup.parts() {
        table.add([
            describe(part.context(), part.name(), part.pid()),
            or_dash(part.priority()),
            part.cpu().to_string(),
            unit.format(Some(part.duration() as f64)),
            format!(
                "{:.1}%",
                100.0 * part.duration() as f64 / wakeup.duration() as f64
            ),
        ]);
    }
    print_line("")?;
    Ok(table.print()?)
}

fn print_wakers(wakeup: &Wakeup, unit: &Unit<'_>) -> Outcome {
    if wakeup.wakers().is_empty() {
        return Ok(());
    }
    let mut table = TextTable::new(2, &["woken", "by", "at", "CPU"]);
    let mut woken = describe(Context::Task, wakeup.task_name(), Some(wakeup.pid()));
    for waker in wakeup.wakers() {
        let name = describe(waker.context(), waker.name(), waker.pid());
        table.add([
            &woken,
            &name,
            &unit.clock.format_time(waker.timestamp()),
            &waker.cpu().to_string(),
        ]);
        woken = name;
    }
    print_line("")?;
    Ok(table.print()?)
}
