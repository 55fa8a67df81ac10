//! The options that read a trace as it comes.

use std::time::Duration;

use clap::Args;
use tracedat::{DamageLog, Scan};

use crate::Outcome;
use crate::input::Reading;

#[derive(Args)]
#[command(next_help_heading = "Reading")]
pub(crate) struct Follow {
    /// Read events as they come, until Ctrl-C. FILE is a tracefs or one of its instances, whose events this takes
    /// away, or text from a pipe [default: /sys/kernel/tracing]
    #[arg(long)]
    follow: bool,
    /// With --follow, wait this many milliseconds for the events of other CPUs, to give all in time order
    #[arg(
        long,
        value_name = "MS",
        default_value_t = 100,
        requires = "follow",
        hide_short_help = true
    )]
    delay: u64,
}

impl Follow {
    /// Runs `job` on a scan of the live trace, or else as [`Reading::with_scan`] does.
    pub(crate) fn with_scan(
        &self,
        reading: &Reading,
        damage: &DamageLog,
        job: impl Fn(Scan<'_>) -> Outcome,
    ) -> Outcome {
        match self.follow {
            true => follow(reading, Duration::from_millis(self.delay), damage, job),
            false => reading.with_scan(damage, job),
        }
    }
}

#[cfg(target_os = "linux")]
fn follow(
    reading: &Reading,
    delay: Duration,
    damage: &DamageLog,
    job: impl Fn(Scan<'_>) -> Outcome,
) -> Outcome {
    use std::os::fd::AsFd;

    use crate::{Failure, remarks};

    let (path, options) = reading.one_input("/sys/kernel/tracing")?;
    let opened = match path.as_os_str() == "-" {
        true => options.follow_text(
            std::io::stdin().as_fd().try_clone_to_owned()?.into(),
            "stdin",
        ),
        false => options.follow(path, delay),
    };
    let mut trace = opened.map_err(Failure::Other)?;
    remarks::on_opening(&trace);
    if let Some(stopper) = trace.stopper() {
        crate::signals::stop_on_signal(stopper)?;
    }
    let mut last_message = String::new();
    loop {
        match reading.run(std::slice::from_ref(&trace), damage, &job) {
            // A text tells of an event and its fields only when one comes.
            Err(Failure::Unknown(message)) if trace.kind() == tracedat::TraceKind::Text => {
                if message != last_message {
                    remarks::note(format_args!("waiting, since so far {message}"));
                }
                if !trace.await_formats()? {
                    return Err(Failure::Unknown(message));
                }
                last_message = message;
            }
            outcome => return outcome,
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn follow(_: &Reading, _: Duration, _: &DamageLog, _: impl Fn(Scan<'_>) -> Outcome) -> Outcome {
    Err(crate::Failure::Usage("--follow works only on Linux".into()))
}
