//! The text of the kernel's `trace` file.

use std::io::{self, Write};

use super::Style;
use super::progress::Progress;
use super::records::describe;
use crate::base::strings::printable;
use crate::{Report, Result, Scan};

const LEGEND: &str = "\
#
#                                _-----=> irqs-off/BH-disabled
#                               / _----=> need-resched
#                              | / _---=> hardirq/softirq
#                              || / _--=> preempt-depth
#                              ||| / _-=> migrate-disable
#                              |||| /     delay
#           TASK-PID     CPU#  |||||  TIMESTAMP  FUNCTION
#              | |         |   |||||     |         |
";

pub(super) fn write(
    scan: &Scan<'_>,
    style: Style,
    progress: &Progress<'_>,
    out: &mut dyn Write,
) -> Result<()> {
    write_header(scan, out)?;
    let report = Report::new()
        .kernel_layout(true)
        .escape_controls(style.escapes_controls);
    report.write_with_progress(scan, out, |time| progress.show(time))
}

/// The kernel's count of entries is left out, since one pass cannot know it.
fn write_header(scan: &Scan<'_>, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "# tracer: nop\n#")?;
    for trace in scan.traces() {
        for (key, value) in describe(trace) {
            if key != "cpus" {
                let key = printable(key.as_bytes());
                writeln!(out, "# {key}: {}", printable(&value))?;
            }
        }
    }
    write!(out, "# #P:{}\n{LEGEND}", scan.cpu_count())
}
