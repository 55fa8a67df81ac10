//! `report -w`: the time from each `sched_wakeup` to its task's switch, as trace-cmd counts it.

use std::collections::HashMap;
use std::io::{self, Write};

use tracedat::{Clock, Event};

/// Priorities below this are real-time.
const FIRST_NORMAL_PRIORITY: i64 = 100;

#[derive(Default)]
pub(crate) struct Latencies {
    /// By a trace's address and a pid.
    wakeups: HashMap<(usize, i64), u64>,
    all: Totals,
    real_time: Totals,
}

#[derive(Default)]
struct Totals {
    count: u64,
    sum: u128,
    /// Each with the time of its switch.
    longest: Option<(u64, u64)>,
    shortest: Option<(u64, u64)>,
}

fn microseconds(nanoseconds: u64) -> String {
    format!("{}.{:03} usecs", nanoseconds / 1000, nanoseconds % 1000)
}

impl Latencies {
    /// Takes each event in order, and gives what to add to its message.
    pub(crate) fn observe(&mut self, event: &Event<'_>) -> Option<String> {
        if event.follows_gap() && !self.wakeups.is_empty() {
            self.wakeups = HashMap::new();
        }
        let key = |field| {
            Some((
                std::ptr::from_ref(event.trace()).addr(),
                event.int(field).ok()?,
            ))
        };
        let now = event.timestamp();
        match event.name() {
            "sched_wakeup" | "sched_wakeup_new" => {
                // Old kernels record wakeups that fail too.
                let success = event
                    .format()
                    .find_field("success")
                    .and_then(|field| field.try_uint(event.payload()));
                if success != Some(0) {
                    self.wakeups.insert(key("pid")?, now);
                }
                None
            }
            "sched_switch" => {
                let latency = now.saturating_sub(self.wakeups.remove(&key("next_pid")?)?);
                self.all.add(latency, now);
                if event.int("next_prio").ok()? < FIRST_NORMAL_PRIORITY {
                    self.real_time.add(latency, now);
                }
                Some(format!(" Latency: {}", microseconds(latency)))
            }
            _ => None,
        }
    }

    pub(crate) fn print(&self, clock: &Clock) -> io::Result<()> {
        let out = &mut io::stdout().lock();
        self.all.write(clock, out)?;
        if self.real_time.count > 0 {
            writeln!(out, "RT task timings:")?;
            self.real_time.write(clock, out)?;
        }
        Ok(())
    }
}

impl Totals {
    fn add(&mut self, latency: u64, time: u64) {
        self.count += 1;
        self.sum += u128::from(latency);
        if self.longest.is_none_or(|(longest, _)| latency > longest) {
            self.longest = Some((latency, time));
        }
        if self.shortest.is_none_or(|(shortest, _)| latency < shortest) {
            self.shortest = Some((latency, time));
        }
    }

    fn write(&self, clock: &Clock, out: &mut dyn Write) -> io::Result<()> {
        let (Some(longest), Some(shortest)) = (self.longest, self.shortest) else {
            return Ok(());
        };
        writeln!(
            out,
            "\nAverage wakeup latency: {}",
            microseconds((self.sum / u128::from(self.count)) as u64)
        )?;
        for (label, (latency, time)) in [("Maximum", longest), ("Minimum", shortest)] {
            let mut time = clock.format_time(if clock.is_nanoseconds() {
                time.saturating_add(500)
            } else {
                time
            });
            if clock.is_nanoseconds() {
                time.truncate(time.len() - 3);
            }
            writeln!(
                out,
                "{label} Latency: {} at timestamp: {time}",
                microseconds(latency)
            )?;
        }
        writeln!(out)
    }
}
