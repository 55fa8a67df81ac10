//! Reads the events of the function-graph tracer, and nests them. `functions`, `flame` and
//! `report --graph` all go by this.

use foldhash::HashMap;

use super::names::Names;
use crate::{Event, Field, Format, Value};

/// The kernel traces no deeper than 50 calls.
const DEEPEST: usize = 1024;

/// The fields of a format that enters or leaves a function.
#[derive(Clone, Copy)]
pub(crate) struct CallFields<'t> {
    pub(crate) is_exit: bool,
    pub(crate) function: &'t Field,
    depth: Option<&'t Field>,
    /// `calltime` and `rettime`.
    times: Option<(&'t Field, &'t Field)>,
}

/// An entry or an exit.
#[derive(Clone, Copy)]
pub(crate) struct CallStep {
    pub(crate) is_exit: bool,
    /// Its number among the [`Names`].
    pub(super) function: usize,
    pub(super) depth: Option<usize>,
}

impl<'t> CallFields<'t> {
    pub(crate) fn of(format: &'t Format) -> Option<CallFields<'t>> {
        let is_exit = match (format.system(), format.name()) {
            ("ftrace", "funcgraph_entry" | "fgraph_retaddr_entry") => false,
            ("ftrace", "funcgraph_exit") => true,
            _ => return None,
        };
        let number = |name| format.find_field(name).filter(|field| field.is_integer());
        Some(CallFields {
            is_exit,
            function: format.find_field("func")?,
            depth: number("depth"),
            times: number("calltime").zip(number("rettime")),
        })
    }

    /// The kernel's own measure of a call, which its exit has.
    #[inline]
    pub(crate) fn duration(&self, payload: &[u8]) -> Option<u64> {
        let (call, ret) = self.times?;
        ret.try_uint(payload)?.checked_sub(call.try_uint(payload)?)
    }
}

/// Gives functions their numbers. Those of the same name are the same function.
#[derive(Clone, Default)]
pub(crate) struct Functions {
    pub(super) names: Names,
    /// By a trace's address and a function's.
    by_address: HashMap<(usize, u64), usize>,
}

impl Functions {
    /// `None` if the event is too short.
    #[inline]
    pub(crate) fn step(&mut self, event: &Event<'_>, fields: &CallFields<'_>) -> Option<CallStep> {
        let depth = fields
            .depth
            .and_then(|field| field.try_uint(event.payload()));
        Some(CallStep {
            is_exit: fields.is_exit,
            function: self.number(fields.function.try_value(event.payload())?, event),
            depth: depth.map(|depth| depth.min(DEEPEST as u64) as usize),
        })
    }

    /// A text trace has names in place of addresses.
    #[inline]
    fn number(&mut self, function: Value<'_>, event: &Event<'_>) -> usize {
        let Some(address) = function.as_u64() else {
            let name = String::from_utf8_lossy(function.as_bytes().unwrap_or_default());
            return self.names.number(name.as_bytes());
        };
        let key = (std::ptr::from_ref(event.trace()).addr(), address);
        *self.by_address.entry(key).or_insert_with(|| {
            match event.trace().symbols().resolve(address) {
                Some(symbol) => self.names.number(symbol.name().as_bytes()),
                None => self.names.number(format!("{address:#x}").as_bytes()),
            }
        })
    }
}

/// Whose calls nest in each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TaskKey {
    buffer_address: usize,
    pub(super) pid: i32,
    /// Every CPU's idle task has pid 0 and an unknown task has -1, so for those the CPU counts too.
    cpu: Option<u32>,
}

impl TaskKey {
    #[inline]
    pub(crate) fn of(event: &Event<'_>) -> TaskKey {
        TaskKey {
            buffer_address: std::ptr::from_ref(event.buffer()).addr(),
            pid: event.pid(),
            cpu: (event.pid() <= 0).then_some(event.cpu()),
        }
    }
}

/// A call that has not returned yet.
pub(crate) struct OpenCall<T> {
    pub(super) function: usize,
    pub(super) depth: usize,
    pub(crate) kept: T,
}

/// One task's open calls, from the outermost on. `T` is what its owner keeps of each.
pub(crate) struct CallStack<T>(pub(crate) Vec<OpenCall<T>>);

impl<T> CallStack<T> {
    /// Goes into a call, or out of one. `lose` gets each call that turns out to have lost its return,
    /// with its callers. Returns the step's depth, and for an exit its entry if that is known.
    #[inline]
    pub(crate) fn take(
        &mut self,
        step: CallStep,
        kept: T,
        mut lose: impl FnMut(OpenCall<T>, &[OpenCall<T>]),
    ) -> (usize, Option<OpenCall<T>>) {
        let CallStep {
            is_exit, function, ..
        } = step;
        let implied = self.0.len().saturating_sub(is_exit.into()).min(DEEPEST);
        let depth = step.depth.unwrap_or(implied);
        // Whatever is as deep as this step and is not its own entry has lost its return.
        let is_own =
            |open: &OpenCall<T>| is_exit && open.depth == depth && open.function == function;
        while let Some(lost) = self.0.pop_if(|open| open.depth >= depth && !is_own(open)) {
            lose(lost, &self.0);
        }
        if is_exit {
            return (depth, self.0.pop_if(|open| open.depth == depth));
        }
        self.0.push(OpenCall {
            function,
            depth,
            kept,
        });
        (depth, None)
    }
}
