//! Closures by event, run in one pass.

use std::fmt;

use foldhash::HashMap;

use crate::{Error, Event, Filter, FormatId, Loss, Scan};

/// What a handler wants next. Returning `()` means [`Flow::Continue`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flow {
    /// Go on with the next event.
    Continue,
    /// Skip to the handlers for the end.
    Stop,
}

impl From<()> for Flow {
    fn from((): ()) -> Flow {
        Flow::Continue
    }
}

type Handler<'h, State, Subject, E> = Box<dyn FnMut(&mut State, &Subject) -> Result<Flow, E> + 'h>;
type Hook<'h, State, E> = Box<dyn FnMut(&mut State) -> Result<(), E> + 'h>;

/// Runs closures on events by their names, as `perf script` does. All get the same `State`, and may
/// fail with your own error `E`.
///
/// Events come with their [call chains](Event::frames) and [learnt task
/// names](Scan::learn_task_names). Stack records are events of their own only if a pattern names
/// them.
///
/// ```
/// use std::collections::BTreeMap;
/// use tracedat::{Handlers, Trace};
///
/// let trace = Trace::open("testdata/sched.dat")?;
/// let mut raised = BTreeMap::new();
/// Handlers::<BTreeMap<&str, u64>>::new()
///     .on("irq/softirq_raise", |raised, event| {
///         for name in event.names("vec")? {
///             *raised.entry(name).or_default() += 1;
///         }
///         Ok(())
///     })
///     .run(&trace, &mut raised)?;
/// assert!(raised["RCU"] > 0);
/// # Ok::<(), tracedat::Error>(())
/// ```
#[must_use]
pub struct Handlers<'h, 't, State, E = Error> {
    by_pattern: Vec<(String, Handler<'h, State, Event<'t>, E>)>,
    unhandled: Vec<Handler<'h, State, Event<'t>, E>>,
    losses: Vec<Handler<'h, State, Loss<'t>, E>>,
    losses_begun: Vec<Handler<'h, State, Loss<'t>, E>>,
    starts: Vec<Hook<'h, State, E>>,
    ends: Vec<Hook<'h, State, E>>,
}

fn boxed<'h, State, Subject, E, R: Into<Flow>>(
    mut handler: impl FnMut(&mut State, &Subject) -> Result<R, E> + 'h,
) -> Handler<'h, State, Subject, E> {
    Box::new(move |state, subject| handler(state, subject).map(Into::into))
}

/// Calls every handler on every subject, until one asks to stop.
fn call_all<State, Subject, E>(
    handlers: &mut [Handler<'_, State, Subject, E>],
    state: &mut State,
    subjects: &[Subject],
) -> Result<Flow, E> {
    for subject in subjects {
        for handler in &mut *handlers {
            if handler(state, subject)? == Flow::Stop {
                return Ok(Flow::Stop);
            }
        }
    }
    Ok(Flow::Continue)
}

impl<'h, 't, State, E: From<Error>> Handlers<'h, 't, State, E> {
    /// Creates an empty set of handlers.
    pub fn new() -> Self {
        Handlers {
            by_pattern: Vec::new(),
            unhandled: Vec::new(),
            losses: Vec::new(),
            losses_begun: Vec::new(),
            starts: Vec::new(),
            ends: Vec::new(),
        }
    }

    /// Handles the events that pass `pattern`, a [`Filter`]: `sched/sched_switch`, `irq/*`,
    /// `sys_exit: ret < 0`. Several handlers for one event run in the order they were added.
    pub fn on<R: Into<Flow>>(
        mut self,
        pattern: &str,
        handler: impl FnMut(&mut State, &Event<'t>) -> Result<R, E> + 'h,
    ) -> Self {
        self.by_pattern.push((pattern.to_owned(), boxed(handler)));
        self
    }

    /// Handles the events that pass no pattern. Without such a handler, formats that no pattern
    /// names are skipped, which is faster.
    pub fn on_unhandled<R: Into<Flow>>(
        mut self,
        handler: impl FnMut(&mut State, &Event<'t>) -> Result<R, E> + 'h,
    ) -> Self {
        self.unhandled.push(boxed(handler));
        self
    }

    /// Handles each gap in the events where it begins, if any event follows that. Until
    /// [`Loss::end`], events of its CPU are missing.
    pub fn on_loss_begun<R: Into<Flow>>(
        mut self,
        handler: impl FnMut(&mut State, &Loss<'t>) -> Result<R, E> + 'h,
    ) -> Self {
        self.losses_begun.push(boxed(handler));
        self
    }

    /// Handles each gap in the events, at its [place in time](Loss::timestamp).
    pub fn on_loss<R: Into<Flow>>(
        mut self,
        handler: impl FnMut(&mut State, &Loss<'t>) -> Result<R, E> + 'h,
    ) -> Self {
        self.losses.push(boxed(handler));
        self
    }

    /// Runs before the first event.
    pub fn on_start(mut self, hook: impl FnMut(&mut State) -> Result<(), E> + 'h) -> Self {
        self.starts.push(Box::new(hook));
        self
    }

    /// Runs after the last event or a stop, but not after an error.
    pub fn on_end(mut self, hook: impl FnMut(&mut State) -> Result<(), E> + 'h) -> Self {
        self.ends.push(Box::new(hook));
        self
    }

    /// Runs over a trace or a scan. A pattern that names no event of it is an error.
    pub fn run(mut self, source: impl Into<Scan<'t>>, state: &mut State) -> Result<(), E> {
        let mut scan = source.into().learn_task_names();
        let formats = scan.known_formats();
        let mut filters = Vec::new();
        // By format key, the positions of the filters that its events may pass.
        let mut by_format = HashMap::<FormatId, Vec<usize>>::default();
        for (index, (pattern, _)) in self.by_pattern.iter().enumerate() {
            let filter = Filter::for_formats(formats.iter().copied(), pattern)?;
            for format in &formats {
                if filter.concerns(format) {
                    by_format.entry(format.unique_id()).or_default().push(index);
                }
            }
            filters.push(filter);
        }
        if !filters.iter().any(Filter::names_stacks) {
            scan = scan.call_chains();
        }
        if self.unhandled.is_empty() {
            scan = scan.formats(
                formats
                    .into_iter()
                    .filter(|format| by_format.contains_key(&format.unique_id())),
            );
        }

        for hook in &mut self.starts {
            hook(state)?;
        }
        let mut events = scan.events();
        loop {
            let Some(event) = events.next_ref()? else {
                call_all(&mut self.losses, state, events.trailing_losses())?;
                break;
            };
            let candidates = by_format
                .get(&event.format().unique_id())
                .into_iter()
                .flatten();
            let matching = candidates
                .copied()
                .filter(|&index| filters[index].matches(event));
            if self.dispatch(event, matching, state)? == Flow::Stop {
                break;
            }
        }
        for hook in &mut self.ends {
            hook(state)?;
        }
        Ok(())
    }

    /// Calls the handlers for the losses before `event`, and then those for the event itself.
    /// `matching` gives the positions of the patterns that it passes.
    #[inline]
    fn dispatch(
        &mut self,
        event: &Event<'t>,
        matching: impl Iterator<Item = usize>,
        state: &mut State,
    ) -> Result<Flow, E> {
        if call_all(&mut self.losses_begun, state, event.losses_begun())? == Flow::Stop
            || call_all(&mut self.losses, state, event.losses())? == Flow::Stop
        {
            return Ok(Flow::Stop);
        }
        let mut is_handled = false;
        for index in matching {
            is_handled = true;
            let (_, handler) = &mut self.by_pattern[index];
            if handler(state, event)? == Flow::Stop {
                return Ok(Flow::Stop);
            }
        }
        if is_handled {
            return Ok(Flow::Continue);
        }
        call_all(&mut self.unhandled, state, std::slice::from_ref(event))
    }
}

impl<State, E: From<Error>> Default for Handlers<'_, '_, State, E> {
    fn default() -> Self {
        Handlers::new()
    }
}

impl<State, E> fmt::Debug for Handlers<'_, '_, State, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.by_pattern.iter().map(|(pattern, _)| pattern))
            .finish()
    }
}
