//! Says what a recording could not show, and what to record instead.

use std::collections::BTreeSet;

use super::probe::Period;
use crate::Scan;

/// So many CPUs are listed by number.
const MOST_LISTED: usize = 8;

/// What a recording lacks of the scheduler's work. Where it lacks something, a [`Timeline`](crate::Timeline)
/// has [unknown](crate::TaskState::Unknown) time.
///
/// ```
/// let trace = tracedat::Trace::open("testdata/one-cpu.dat")?;
/// let coverage = tracedat::Timeline::new(&trace).coverage()?;
/// assert!(coverage.remark().unwrap().contains("CPUs 0, 1 and 3 have no events"));
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    doubts: Doubts,
    missing_cpus: BTreeSet<u32>,
    has_more_cpus: bool,
    late_cpus: BTreeSet<u32>,
    /// When the last of those starts.
    late_until: String,
    /// If only some switches were recorded, how many tasks they show in full.
    followed_tasks: Option<usize>,
    lacks_run_times: bool,
    has_time_between_files: bool,
    /// Whether damage may have cost all the events of a CPU.
    has_incomplete_file: bool,
}

/// What a tracker counts on its way.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Doubts {
    pub(super) broken_switches: u64,
    pub(super) has_losses: bool,
    pub(super) has_damage: bool,
    /// The sleeps that end in a switch, with no wakeup before it.
    pub(super) unwoken_sleeps: u64,
}

impl Coverage {
    pub(super) fn of(periods: &[Vec<Period<'_>>], scan: &Scan<'_>) -> Coverage {
        let mut coverage = Coverage {
            has_time_between_files: periods.iter().any(|own| own.len() > 1),
            has_incomplete_file: scan.traces().iter().any(|trace| trace.is_incomplete()),
            ..Coverage::default()
        };
        let mut late_until = 0;
        for period in periods
            .iter()
            .flatten()
            .filter(|period| period.tells_who_ran)
        {
            for (number, cpu) in (0..).zip(&period.cpus) {
                if cpu.recorded_from == u64::MAX {
                    coverage.missing_cpus.insert(number);
                } else if cpu.recorded_from > 0 {
                    coverage.late_cpus.insert(number);
                    late_until = cpu.recorded_from.max(late_until);
                }
            }
            coverage.has_more_cpus |= period.has_more_cpus;
            coverage.doubts.broken_switches += period.broken_switches;
            if period.is_filtered {
                *coverage.followed_tasks.get_or_insert(0) += period.followed.len();
                coverage.lacks_run_times |=
                    period.lacks_switches_in && !period.has_runtimes && period.records.is_empty();
            }
        }
        coverage.late_until = scan.clock().format_time(late_until);
        coverage
    }

    pub(super) fn add(&mut self, doubts: &Doubts) {
        self.doubts.broken_switches += doubts.broken_switches;
        self.doubts.has_losses |= doubts.has_losses;
        self.doubts.has_damage |= doubts.has_damage;
        self.doubts.unwoken_sleeps += doubts.unwoken_sleeps;
    }

    /// How many switches start from another task than the CPU's last switch led to, with no loss in
    /// between. Each shows that at least one is missing.
    pub fn broken_switches(&self) -> u64 {
        self.doubts.broken_switches
    }

    /// One line that says why some time is unknown, and what to record. `None` if nothing is lacking.
    pub fn remark(&self) -> Option<String> {
        let (mut causes, mut advice) = (Vec::new(), Vec::new());
        let breaks = self.broken_switches();
        if breaks > 0 {
            causes.push(format!(
                "{breaks} switch(es) do not follow from the one before, so some are missing"
            ));
        }
        if let Some(count) = self.followed_tasks {
            causes.push(format!(
                "the switches of only {count} task(s) were recorded in full"
            ));
        }
        if breaks > 0 || self.followed_tasks.is_some() {
            advice.push("sched_switch for all tasks, without a filter (`perf record -a`)");
        }
        if self.lacks_run_times {
            advice.push(
                "at least sched_stat_runtime or `--switch-events` for one program's run time",
            );
        }
        if !self.missing_cpus.is_empty() {
            causes.push(format!("{} no events", subject(&self.missing_cpus)));
        } else if self.has_more_cpus {
            causes.push("tasks went to a CPU that has no events".to_owned());
        }
        if !self.late_cpus.is_empty() {
            let (cpus, time) = (subject(&self.late_cpus), &self.late_until);
            causes.push(format!(
                "{cpus} no events at first, and all have only from {time}"
            ));
        }
        // No other way of recording helps against damage.
        let lacks_cpus = !self.missing_cpus.is_empty() || self.has_more_cpus;
        if self.doubts.has_damage || (lacks_cpus && self.has_incomplete_file) {
            causes.push("a file is cut or damaged".to_owned());
        }
        if (lacks_cpus && !self.has_incomplete_file) || !self.late_cpus.is_empty() {
            advice.push("all CPUs for the whole time");
        }
        if self.doubts.has_losses {
            causes.push("events were lost".to_owned());
            advice.push("into larger buffers");
        }
        if self.has_time_between_files {
            causes.push("the time between the files was not traced".to_owned());
        }
        let mut parts = Vec::new();
        if !causes.is_empty() {
            parts.push(format!("some time is unknown: {}", causes.join("; ")));
        }
        if let count @ 1.. = self.doubts.unwoken_sleeps {
            parts.push(format!(
                "{count} sleep(s) have no wakeup, and include the wait after it"
            ));
            advice.push("sched_waking");
        }
        if !advice.is_empty() {
            parts.push(format!("record {}", advice.join(", and ")));
        }
        (!parts.is_empty()).then(|| parts.join("; "))
    }
}

/// Such as `CPUs 0, 1 and 3 have`.
fn subject(cpus: &BTreeSet<u32>) -> String {
    let numbers = Vec::from_iter(cpus.iter().map(u32::to_string));
    match &numbers[..] {
        [only] => format!("CPU {only} has"),
        [others @ .., last] if numbers.len() <= MOST_LISTED => {
            format!("CPUs {} and {last} have", others.join(", "))
        }
        _ => format!("{} CPUs have", numbers.len()),
    }
}
