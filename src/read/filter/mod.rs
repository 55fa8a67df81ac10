//! Filters, in the syntax of trace-cmd and of the kernel.

mod bind;
mod bound;

mod cpus;
mod pattern;

use std::fmt;
use std::sync::Arc;

use crate::base::error::Result;
use crate::base::syntax::Condition;
use crate::format::description::FormatId;
use crate::format::{Format, find_format};
use crate::read::event::Event;
use crate::read::trace::Trace;
use crate::stream::batch::{EventView, Predicate};
use bound::Test;
use foldhash::HashMap;

use pattern::select_formats;

/// A compiled filter: `EVENTS` or `EVENTS: CONDITION`.
///
/// Events are separated by commas. Each is an event, a system or `system/event`, and may be a glob.
/// A condition compares fields, `COMM` and `CPU` with `== != < <= > >=`, tests bits with `&`,
/// takes the kernel's `.function` and `CPUS{..}`, matches globs with `~`, and joins these with `&& || !` as C does. Regular expressions (`=~`,
/// `!~`) need the feature `regex`.
///
/// ```
/// use tracedat::{Filter, Trace};
///
/// let trace = Trace::open("testdata/sched.dat")?;
/// let filter = Filter::new(&trace, r#"sched_switch: next_pid == 0 && prev_comm ~ "hack*""#)?;
/// for event in trace.scan().filter(&filter) {
///     println!("{}", event?);
/// }
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone)]
pub struct Filter(Arc<Compiled>);

struct Compiled {
    text: String,
    /// By format key.
    tests: HashMap<FormatId, Test>,
}

impl Filter {
    /// Compiles a filter for one trace. An event or field that it lacks is an error that suggests
    /// the right name.
    pub fn new(trace: &Trace, text: &str) -> Result<Filter> {
        Filter::for_formats(trace.recording().catalog.all(), text)
    }

    /// Compiles a filter for any formats, such as those of several traces or of
    /// [synthetic](crate::Synthetic) events.
    pub fn for_formats<'f>(
        formats: impl IntoIterator<Item = &'f Format>,
        text: &str,
    ) -> Result<Filter> {
        let formats: Vec<_> = formats.into_iter().collect();
        let mut colon = text.find(':').unwrap_or(text.len());
        // perf and LTTng write `system:event`.
        let name_end = text
            .match_indices(':')
            .nth(1)
            .map_or(text.len(), |(at, _)| at);
        if colon < name_end && find_format(formats.iter().copied(), text[..name_end].trim()).is_ok()
        {
            colon = name_end;
        }
        let selected = select_formats(&formats, &text[..colon].replace(':', "/"), text)?;
        let tests = if colon < text.len() {
            Test::compile(&Condition::parse(text, colon + 1)?, &selected, text)?
        } else {
            vec![Test::Always(true); selected.len()]
        };
        let tests = selected
            .iter()
            .map(|format| format.unique_id())
            .zip(tests)
            .collect();
        Ok(Filter(Arc::new(Compiled {
            text: text.to_owned(),
            tests,
        })))
    }

    /// Compiles a condition alone, such as `next_pid == 0`, for the events of one format.
    pub fn for_format(format: &Format, condition: &str) -> Result<Filter> {
        let tests = Test::compile(&Condition::parse(condition, 0)?, &[format], condition)?;
        let tests = tests
            .into_iter()
            .map(|test| (format.unique_id(), test))
            .collect();
        Ok(Filter(Arc::new(Compiled {
            text: format!("{format}: {condition}"),
            tests,
        })))
    }

    /// A filter that passes what any of `filters` passes.
    pub fn any(filters: impl IntoIterator<Item = Filter>) -> Filter {
        let mut texts = Vec::new();
        let mut tests = HashMap::<FormatId, Test>::default();
        for filter in filters {
            texts.push(filter.0.text.clone());
            for (&key, test) in &filter.0.tests {
                let either = match tests.remove(&key) {
                    Some(earlier) => earlier.or(test.clone()),
                    None => test.clone(),
                };
                tests.insert(key, either);
            }
        }
        Filter(Arc::new(Compiled {
            text: texts.join("; "),
            tests,
        }))
    }

    /// Whether any event of `format` can pass.
    pub fn concerns(&self, format: &Format) -> bool {
        self.0.decides(format) != Some(false)
    }

    /// Whether it asks for stack records by name, not just by a glob or their system.
    pub fn names_stacks(&self) -> bool {
        let events = self.0.text.split(':').next().unwrap_or_default();
        events.contains("kernel_stack") || events.contains("user_stack")
    }

    /// Whether `event` passes. One of another trace never does. `COMM` is the name that the event has, so for a task
    /// that the file does not list, its scan must [learn names](crate::Scan::learn_task_names).
    #[inline]
    pub fn matches(&self, event: &Event<'_>) -> bool {
        self.0.matches(&event.view())
    }

    /// Whether it looks at `COMM`. A scan that is given such a filter learns task names.
    pub fn needs_task_names(&self) -> bool {
        self.0.tests.values().any(Test::needs_task_names)
    }

    pub(crate) fn predicate(&self) -> Arc<dyn Predicate> {
        self.0.clone()
    }
}

impl Predicate for Compiled {
    fn decides(&self, format: &Format) -> Option<bool> {
        match self.tests.get(&format.unique_id()) {
            None => Some(false),
            Some(Test::Always(answer)) => Some(*answer),
            Some(_) => None,
        }
    }

    #[inline]
    fn matches(&self, event: &EventView<'_>) -> bool {
        self.tests
            .get(&event.format.unique_id())
            .is_some_and(|test| test.passes(event))
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Filter").field(&self.0.text).finish()
    }
}
