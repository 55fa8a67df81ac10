//! The text of the kernel's `trace` file.

use std::io::{self, Write};

use super::Style;
use super::progress::Progress;
use super::records::describe;
use crate::base::strings::printable;
use crate::{Report, Result, Scan, TraceKind};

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
        // Under `linux32` a 64-bit kernel gives the smaller machine's name, which has other system calls.
        let is_wide = trace.kind() != TraceKind::Text && trace.abi().long_size() == 8;
        match trace.metadata().uname().map(|uname| uname.machine()) {
            Some("i686") if is_wide => writeln!(out, "# kernel_machine: x86_64")?,
            Some("armv8l") if is_wide => writeln!(out, "# kernel_machine: aarch64")?,
            _ => {}
        }
    }
    write!(out, "# #P:{}\n{LEGEND}", scan.cpu_count())
}
