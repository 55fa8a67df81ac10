//! Ends the process tidily when it is told to end.

use std::sync::{Mutex, PoisonError};

/// Held from a signal until the process has ended.
static ENDING: Mutex<()> = Mutex::new(());

/// Makes a file that grows beyond its limit give an error, as a full disk does.
pub(crate) fn ignore_file_size_signal() {
    #[cfg(unix)]
    // SAFETY: to ignore a signal runs no code of ours.
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
}

/// From now on, a signal that ends the process first removes any unfinished output.
#[cfg(unix)]
pub(crate) fn clean_up_on_signals() -> std::io::Result<()> {
    watch(None)
}

/// From now on, the first such signal only ends the live trace, so that all output is finished.
#[cfg(target_os = "linux")]
pub(crate) fn stop_on_signal(stopper: tracedat::Stopper) -> std::io::Result<()> {
    watch(Some(Box::new(move || stopper.stop())))
}

/// Only the first call counts.
#[cfg(unix)]
fn watch(on_first: Option<Box<dyn FnOnce() + Send>>) -> std::io::Result<()> {
    use std::sync::atomic::{AtomicBool, Ordering};

    use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if IS_WATCHING.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    // `nohup`, and a shell that starts a job in the background, ask for some to be ignored.
    let wanted = [SIGHUP, SIGINT, SIGQUIT, SIGTERM]
        .into_iter()
        .filter(|&signal| !is_ignored(signal));
    let mut signals = signal_hook::iterator::Signals::new(wanted)?;
    std::thread::Builder::new().spawn(move || {
        let mut signals = signals.forever();
        if let Some(on_first) = on_first {
            signals.next();
            on_first();
        }
        if let Some(signal) = signals.next() {
            let _ending = ENDING.lock();
            tracedat::Export::abandon_all();
            _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    })?;
    Ok(())
}

#[cfg(not(unix))]
pub(crate) fn clean_up_on_signals() -> std::io::Result<()> {
    Ok(())
}

/// Never returns after a signal, so that the abandoned export's error is not reported.
pub(crate) fn wait_if_ending() {
    drop(ENDING.lock().unwrap_or_else(PoisonError::into_inner));
}

#[cfg(unix)]
fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeroes are a valid `sigaction`, and without a new one the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
