//! Follows the ring buffers of a tracefs, or pipes and files that stand in for them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::cpu::Cpu;
use super::poll::Stopper;
use crate::base::abi::Abi;
use crate::base::error::{Error, Result};
use crate::format::kernel::{TaskTable, parse_tasks};
use crate::input::contents::Contents;
use crate::input::dat::tracefs::{
    BufferFolder, HEADER_PAGE, Header, is_big_endian, is_mounted, number_in, page_shape, read_whole,
};
use crate::input::settings::Settings;
use crate::stream::batch::{Batch, Feed, Intake, NoBlocks, Recording, Rounds, Supply};

/// So many batches of a CPU are read at a time.
const BATCHES_AT_ONCE: usize = 8;
/// When it is stopped, it reads what the buffer can hold, and this much more.
const SPARE_BYTES: u64 = 1 << 20;
const SHORTEST_NAP: Duration = Duration::from_millis(5);
const OFFLINE_NAP: Duration = Duration::from_secs(1);
/// The kernel's table of names is read again after this, or after a tenth of it if a task is not in it.
const NAMES_LIFE: Duration = Duration::from_secs(1);

struct PageFeed {
    cpus: Vec<Cpu>,
    /// The positions of those that the last reading has drained.
    drained: Vec<usize>,
    stopper: Stopper,
    /// For each CPU, the offset up to which it is read once that has stopped.
    last_offsets: Vec<u64>,
    buffer_size: u64,
    /// Whether a full buffer drops new events, and does not overwrite old ones.
    drops: bool,
    /// It is set if `poll` wakes only when a share of the buffer is full.
    nap: Option<Duration>,
    names: Option<LaterNames>,
}

struct LaterNames {
    path: PathBuf,
    /// Those that the trace's own table has otherwise, or lacks.
    changed: TaskTable,
    read_at: Instant,
    has_missed: bool,
    limit: usize,
}

impl Feed for PageFeed {
    fn read(&mut self, intake: &mut Intake<'_>) -> Result<()> {
        self.drained.clear();
        if self.stopper.is_stopped() && self.last_offsets.is_empty() {
            self.last_offsets.extend(
                self.cpus
                    .iter()
                    .map(|cpu| cpu.offset + self.buffer_size + SPARE_BYTES),
            );
        }
        for (stream, cpu) in self.cpus.iter_mut().enumerate() {
            if !intake.wants(stream) {
                continue;
            }
            let (start, mut supply) = (cpu.offset, Supply::More);
            for _ in 0..BATCHES_AT_ONCE {
                let batch;
                (batch, supply) = cpu.read()?;
                batch
                    .into_iter()
                    .for_each(|batch| intake.add(stream, batch));
                if supply != Supply::More {
                    break;
                }
            }
            let cut = (supply == Supply::Ended).then(|| cpu.cut_page()).flatten();
            if self
                .last_offsets
                .get(stream)
                .is_some_and(|&last| supply == Supply::Drained || cpu.offset >= last)
            {
                supply = Supply::Ended;
            }
            let may_have_dropped = supply == Supply::Ended
                || self.drops && supply == Supply::Drained && cpu.offset > start;
            for batch in cut
                .into_iter()
                .chain(may_have_dropped.then(|| cpu.drops()).flatten())
            {
                intake.add(stream, batch);
            }
            self.drained
                .extend((supply == Supply::Drained).then_some(stream));
            intake.set_supply(stream, supply);
        }
        Ok(())
    }

    fn wait(&mut self, longest: Option<Duration>) -> Result<()> {
        let drained = self.drained.iter().map(|&stream| &self.cpus[stream]);
        let offline = drained
            .clone()
            .any(|cpu| cpu.is_offline)
            .then_some(OFFLINE_NAP);
        let longest = [longest, self.nap, offline].into_iter().flatten().min();
        Ok(self.stopper.wait(
            drained.filter(|cpu| !cpu.is_offline).map(Cpu::descriptor),
            longest,
        )?)
    }

    fn name_tasks(&mut self, batch: &mut Batch<'_>, recording: &Recording) {
        let Some(names) = &mut self.names else { return };
        let kernel = &recording.kernel;
        if names.read_at.elapsed()
            > if names.has_missed {
                NAMES_LIFE / 10
            } else {
                NAMES_LIFE
            }
        {
            if names.changed.len() > names.limit {
                names.changed.clear();
            }
            for (pid, name) in parse_tasks(std::fs::read(&names.path).unwrap_or_default()).0 {
                match kernel.task_name(pid) == Some(&name) {
                    true => names.changed.remove(&pid),
                    false => names.changed.insert(pid, name),
                };
            }
            (names.read_at, names.has_missed) = (Instant::now(), false);
        }
        let (mut last_pid, mut span) = (None, None);
        for row in 0..batch.len() {
            let record = batch.rows.records[row];
            if record.is_event() && last_pid.replace(record.pid) != Some(record.pid) {
                span = names
                    .changed
                    .get(&record.pid)
                    .map(|name| batch.add_bytes(name));
                names.has_missed |= span.is_none() && kernel.task_name(record.pid).is_none();
            }
            if let Some(span) = span.filter(|_| record.is_event()) {
                batch.details_mut(row).task_name = span;
            }
        }
    }
}

fn explain(error: io::Error) -> Error {
    let advice = match error.kind() {
        io::ErrorKind::PermissionDenied => {
            "following a tracefs takes root, or the group that it is mounted for"
        }
        io::ErrorKind::NotFound => {
            "this is no tracefs; mount one with `mount -t tracefs nodev /sys/kernel/tracing`, and name that or one of its instances"
        }
        _ => return error.into(),
    };
    Error::from(error).context(advice)
}

/// As `uname -snrm` prints it.
fn own_uname() -> Vec<u8> {
    // SAFETY: all zeroes are a valid `utsname`, which the call fills in or else leaves as it is.
    let names = unsafe {
        let mut names: libc::utsname = std::mem::zeroed();
        libc::uname(&mut names);
        names
    };
    let bytes = |name: [libc::c_char; 65]| {
        Vec::from_iter(
            name.iter()
                .map(|&c| c.to_ne_bytes()[0])
                .take_while(|&byte| byte != 0),
        )
    };
    [names.sysname, names.nodename, names.release, names.machine]
        .map(bytes)
        .join(&b' ')
}

pub(super) fn follow(folder: &Path, delay: Duration, settings: &Settings) -> Result<Contents> {
    let (is_wide, page_size) =
        page_shape(&read_whole(&folder.join(HEADER_PAGE)).map_err(explain)?)?;
    let (is_mounted, limits) = (is_mounted(folder), &settings.limits);
    let buffer = BufferFolder::read(folder, "", page_size, limits)?;
    if buffer.cpus.is_empty() {
        return Err(Error::unsupported(
            "this folder has no `per_cpu/cpuN/trace_pipe_raw`",
        ));
    }
    let buffers = vec![buffer];
    let is_big_endian = match is_mounted {
        true => cfg!(target_endian = "big"),
        false => is_big_endian(&buffers, is_wide),
    };
    let mut header = Header::new(Abi::new(is_big_endian, is_wide), buffers);
    header.describe(folder, limits)?;
    if is_mounted {
        (header.kallsyms, header.uname) = (Some("/proc/kallsyms".into()), Some(own_uname()));
    }
    let names = header
        .top
        .as_ref()
        .filter(|_| is_mounted)
        .map(|top| LaterNames {
            path: top.join("saved_cmdlines"),
            changed: TaskTable::default(),
            read_at: Instant::now(),
            has_missed: true,
            limit: limits.tasks,
        });
    let mut cpus = Vec::new();
    let mut contents = header.into_contents(settings, |cpu, layout, _| {
        match Cpu::open(cpu, layout, is_mounted) {
            Err(error)
                if error.kind() == io::ErrorKind::NotFound
                    || error.raw_os_error() == Some(libc::ENODEV) =>
            {
                Ok(None)
            }
            opened => {
                cpus.push(opened.map_err(explain)?);
                Ok(Some(Box::new(NoBlocks)))
            }
        }
    })?;
    let number = |name| number_in(&folder.join(name)).filter(|_| is_mounted);
    let (stream_count, stopper) = (cpus.len(), Stopper::new()?);
    let feed = PageFeed {
        cpus,
        drained: Vec::new(),
        stopper: stopper.clone(),
        last_offsets: Vec::new(),
        buffer_size: 1024 * number("buffer_total_size_kb").unwrap_or(0),
        drops: number("options/overwrite") == Some(0),
        nap: number("buffer_percent")
            .filter(|&percent| percent > 0)
            .map(|_| delay.max(SHORTEST_NAP)),
        names,
    };
    contents.recording.rounds = Some(Mutex::new(Rounds::new(Box::new(feed), stream_count, delay)));
    contents.stopper = Some(stopper);
    Ok(contents)
}
