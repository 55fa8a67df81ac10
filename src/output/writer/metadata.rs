//! The formats, tables and options that a new file keeps.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::io::Write;

use super::needs::Needs;
use super::streams::Data;
use crate::base::error::{Error, Result};
use crate::base::strings::{escape, split_once};
use crate::format::Format;
use crate::format::description::Description;
use crate::input::{Clock, option_id};
use crate::read::scan::Scan;
use crate::read::trace::Trace;

/// The text of each format, by system.
type FormatTexts<'t> = BTreeMap<&'t str, Vec<Cow<'t, [u8]>>>;

pub(super) struct Kept<'t> {
    pub(super) formats: FormatTexts<'t>,
    pub(super) symbols: Vec<u8>,
    pub(super) strings: Vec<u8>,
    pub(super) tasks: Vec<u8>,
    pub(super) btf: Option<&'t [u8]>,
    pub(super) modules: Option<&'t [u8]>,
    /// All but those that say where things are in the file.
    pub(super) options: Vec<(u16, Vec<u8>)>,
}

impl<'t> Kept<'t> {
    pub(super) fn new(scan: &Scan<'t>, data: &Data<'t>, keeps_all: bool) -> Result<Kept<'t>> {
        let trace = scan.traces()[0];
        let needs = &data.needs;
        // The addresses in a persistent buffer are not those of the tables.
        let is_persistent =
            |(buffer, _): &(&str, u32)| trace.metadata().last_boot_info(buffer).is_some();
        let keeps_tables = keeps_all || data.streams.keys().any(is_persistent);
        let formats = formats(trace, needs, keeps_all)?;
        let keeps_symbols = keeps_tables || hits_an_alias(trace, needs);
        let variables = variables(trace, &formats);
        Ok(Kept {
            formats,
            symbols: symbol_table(trace, |address| {
                keeps_symbols || needs.symbols.contains(&address) || variables.contains(&address)
            })?,
            strings: string_table(trace, |address| {
                keeps_tables || needs.strings.contains(&address)
            })?,
            tasks: task_table(trace, needs, keeps_all)?,
            btf: trace.btf().filter(|_| keeps_all || needs.btf),
            modules: trace.modules().filter(|_| keeps_tables),
            options: options(scan, data, keeps_all),
        })
    }
}

fn formats<'t>(trace: &'t Trace, needs: &Needs<'t>, keeps_all: bool) -> Result<FormatTexts<'t>> {
    // Readers know the tracer's records through each other, such as the block tracer's by its id.
    let has_tracer = needs
        .formats
        .iter()
        .any(|format| format.system() == "ftrace");
    let is_kept = |format: &&Format| {
        keeps_all || has_tracer && format.system() == "ftrace" || needs.formats.contains(format)
    };
    let mut by_id = BTreeMap::new();
    for format in trace.formats().iter().filter(is_kept) {
        by_id.entry(format.id()).or_insert(format);
    }
    for &made in needs
        .formats
        .iter()
        .filter(|format| trace.format_of(format.unique_id()).is_none())
    {
        if let Some(other) = by_id.insert(made.id(), made) {
            return Err(Error::unsupported(format!(
                "`{made}` and `{other}` have the same id"
            )));
        }
    }
    let mut by_system = BTreeMap::<_, Vec<_>>::new();
    for format in by_id.into_values() {
        by_system
            .entry(format.system())
            .or_default()
            .push(with_plain_name(format));
    }
    Ok(by_system)
}

/// trace-cmd takes only a C identifier for a name, which perf's `cpu-clock` is not.
fn with_plain_name(format: &Format) -> Cow<'_, [u8]> {
    let (name, text) = (format.name(), format.text());
    let is_odd = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    let Some(rest) = text
        .strip_prefix(format!("name: {name}\n").as_bytes())
        .filter(|_| name.contains(is_odd))
    else {
        return text.into();
    };
    let start = format!("name: {}\n", name.replace(is_odd, "_"));
    let end = format!(
        ", \"{}{}",
        name.replace(['"', '\\'], "_"),
        Description::TRUE_NAME_END
    );
    [start.as_bytes(), rest.trim_ascii_end(), end.as_bytes()]
        .concat()
        .into()
}

/// The addresses of the symbols that print fmts name, such as `vmemmap_base`. trace-cmd looks those up.
fn variables(trace: &Trace, formats: &FormatTexts<'_>) -> HashSet<u64> {
    let print_fmts = formats
        .values()
        .flatten()
        .filter_map(|text| split_once(text, b"print fmt:"));
    let is_between_words = |byte: &u8| !byte.is_ascii_alphanumeric() && *byte != b'_';
    let words: HashSet<_> = print_fmts
        .flat_map(|(_, text)| text.split(is_between_words))
        .collect();
    let named = trace
        .symbols()
        .iter()
        .filter(|symbol| words.contains(symbol.name_bytes()));
    named.map(|symbol| symbol.address()).collect()
}

/// For an address at which several symbols start, trace-cmd gives the one that its binary search meets
/// first. That stays the same only with the whole table.
fn hits_an_alias(trace: &Trace, needs: &Needs<'_>) -> bool {
    let addresses = || trace.symbols().iter().map(|symbol| symbol.address());
    let mut neighbours = addresses().zip(addresses().skip(1));
    neighbours.any(|(first, second)| first == second && needs.symbol_starts.contains(&first))
}

/// A symbol's size is the distance to the next, so that one is kept too.
fn symbol_table(trace: &Trace, is_needed: impl Fn(u64) -> bool) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    let mut ends_needed = false;
    for symbol in trace.symbols().iter() {
        let was_needed = std::mem::replace(&mut ends_needed, is_needed(symbol.address()));
        if !was_needed && !ends_needed {
            continue;
        }
        write!(
            text,
            "{:01$x} t ",
            symbol.address(),
            2 * trace.abi().long_size()
        )?;
        text.extend_from_slice(symbol.name_bytes());
        if let Some(module) = symbol.module_bytes() {
            text.extend([b"\t[", module, b"]"].concat());
        }
        text.push(b'\n');
    }
    Ok(text)
}

fn string_table(trace: &Trace, is_needed: impl Fn(u64) -> bool) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    for (address, string) in BTreeMap::from_iter(
        trace
            .printk_strings()
            .filter(|(address, _)| is_needed(*address)),
    ) {
        write!(text, "{address:#x} : \"")?;
        for &byte in string {
            match byte {
                b'\n' => text.extend(br"\n"),
                b'\t' => text.extend(br"\t"),
                b'"' => text.extend(br#"\""#),
                _ => text.push(byte),
            }
        }
        text.extend(b"\"\n");
    }
    Ok(text)
}

fn task_table(trace: &Trace, needs: &Needs<'_>, keeps_all: bool) -> Result<Vec<u8>> {
    let mut names = BTreeMap::from_iter(
        trace
            .task_names()
            .filter(|(pid, _)| keeps_all || needs.pids.contains(pid)),
    );
    names.extend(
        needs
            .task_names
            .iter()
            .map(|(pid, (_, name))| (*pid, &name[..])),
    );
    // simpleperf's names may be longer than a reader of this table takes.
    names
        .values_mut()
        .for_each(|name| *name = &name[..name.len().min(64)]);
    let mut text = Vec::new();
    // trace-cmd reads no further than the first line that is not a pid and a name.
    for (pid, name) in names
        .range(1..)
        .filter(|(_, name)| !name.trim_ascii().is_empty())
    {
        write!(text, "{pid} ")?;
        match name.contains(&b'\n') {
            true => text.extend(escape(name, |c| c == '\n').bytes()),
            false => text.extend_from_slice(name),
        }
        text.push(b'\n');
    }
    Ok(text)
}

fn options(scan: &Scan<'_>, data: &Data<'_>, keeps_all: bool) -> Vec<(u16, Vec<u8>)> {
    use option_id::*;
    let trace = scan.traces()[0];
    let abi = trace.abi();
    let has_user_stacks = data
        .needs
        .formats
        .iter()
        .any(|format| format.name() == "user_stack");
    let mut options = Vec::new();
    for option in trace
        .metadata()
        .options()
        .iter()
        .filter(|option| option.is_understood())
    {
        let is_kept = match option.id() {
            HOOK | VERSION | TRACEID | GUEST | LAST_BOOT_INFO => true,
            DATE | OFFSET | TSC2NSEC | TIME_SHIFT => !trace.contents.is_retimed,
            PROCMAPS => keeps_all || has_user_stacks,
            // The counts are those of the whole recording.
            CPUSTAT => scan.is_whole(),
            _ => false,
        };
        if is_kept {
            options.push((option.id(), option.bytes().to_vec()));
        }
    }
    let has_conversion = options.iter().any(|(id, _)| *id == TSC2NSEC);
    if trace.clock().is_nanoseconds()
        && !has_conversion
        && !Clock::new(trace.clock().name(), false).is_nanoseconds()
    {
        // A multiplier of 1, no shift and no offset say only that the times are nanoseconds.
        options.push((TSC2NSEC, [&abi.padded(1, 4)[..4], &[0; 12]].concat()));
    }
    options.push((
        CPUCOUNT,
        abi.padded(trace.cpu_count().into(), 4)[..4].to_vec(),
    ));
    let mut add_text = |id, text: String| options.push((id, [text.as_bytes(), b"\0"].concat()));
    add_text(
        TRACECLOCK,
        format!(
            "[{}]\n",
            trace
                .buffers()
                .first()
                .map_or(trace.clock(), |buffer| buffer.clock())
        ),
    );
    if let Some(uname) = trace.metadata().uname() {
        add_text(
            UNAME,
            [
                uname.system(),
                uname.host(),
                uname.release(),
                uname.machine(),
            ]
            .join(" "),
        );
    }
    for ((buffer, cpu), stream) in &data.streams {
        if stream.dropped_events > 0 && !scan.is_whole() {
            if !buffer.is_empty() {
                add_text(CPUSTAT, format!("\nBuffer: {buffer}\n\n"));
            }
            add_text(
                CPUSTAT,
                format!("CPU: {cpu}\ndropped events: {}\n", stream.dropped_events),
            );
        }
    }
    options
}
