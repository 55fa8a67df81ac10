//! Gives LTTng's scheduling, interrupt, workqueue and power events the names and fields of ftrace's.

use std::collections::HashMap;

use super::compile::Leaf;
use crate::base::strings::SOFTIRQS;

/// How LTTng's name starts, the system, and how ftrace's name starts.
const PREFIXES: [(&str, &str, &str); 7] = [
    ("sched_", "sched", "sched_"),
    ("irq_handler_", "irq", "irq_handler_"),
    ("irq_softirq_", "irq", "softirq_"),
    ("softirq_", "irq", "softirq_"),
    ("x86_irq_vectors_", "irq_vectors", ""),
    ("workqueue_", "workqueue", "workqueue_"),
    ("power_", "power", ""),
];

/// LTTng has these less 100.
pub(super) const PRIORITIES: [&str; 5] = ["prio", "prev_prio", "next_prio", "oldprio", "newprio"];

/// The letters for the bits of a task's state, from the lowest bit on, by the first version of Linux
/// that has them. The bit after the last says that the task was preempted.
const STATES_OF_TASKS: [((u32, u32), &str); 6] = [
    ((4, 14), "SDTtXZPxKWNn"),
    ((4, 8), "SDTtXZxKWPNn"),
    ((4, 2), "SDTtXZxKWPN"),
    ((3, 15), "SDTtXZxKWP"),
    ((3, 9), "SDTtZXxKWP"),
    ((0, 0), "SDTtZXxKW"),
];
/// What the kernel's own event has had since 4.14.
const REPORTED_STATES: &str = "SDTtXZPI";

/// What the metadata says of the traced kernel.
pub(super) struct TracedKernel {
    state_letters: &'static str,
    /// False for `perf data convert`, whose events have ftrace's names and values already.
    pub(super) is_from_lttng: bool,
}

impl TracedKernel {
    /// `None` for a trace of user space.
    pub(super) fn of(environment: &HashMap<String, String>) -> Option<TracedKernel> {
        let value = |key| environment.get(key).map_or("", String::as_str);
        if value("domain") != "kernel" && value("tracer_name") != "lttng-modules" {
            return None;
        }
        let number = |text: &str| text.parse::<u32>().unwrap_or(u32::MAX);
        let is_from_lttng = value("tracer_name") != "perf";
        let mut release = value(if is_from_lttng {
            "kernel_release"
        } else {
            "release"
        })
        .split(|c: char| !c.is_ascii_digit())
        .map(number);
        let linux = (release.next().unwrap_or(0), release.next().unwrap_or(0));
        let lttng =
            ["tracer_major", "tracer_minor", "tracer_patchlevel"].map(|key| number(value(key)));
        // Older versions of LTTng record the task's own state on every kernel.
        let follows_kernel =
            !is_from_lttng || lttng >= [2, 10, 12] || ([2, 9, 15]..[2, 10, 0]).contains(&lttng);
        let state_letters = match STATES_OF_TASKS.iter().find(|(first, _)| linux >= *first) {
            Some((first, letters)) if *first < (4, 14) || !follows_kernel => letters,
            _ => REPORTED_STATES,
        };
        Some(TracedKernel {
            state_letters,
            is_from_lttng,
        })
    }

    /// The kernel's message, for the events where that is more than their fields.
    pub(super) fn print_fmt(&self, name: &str, leaves: &[Leaf]) -> Option<String> {
        let (text, fields): (&str, &[&str]) = match name {
            "sched_switch" => (
                "prev_comm=%s prev_pid=%d prev_prio=%d prev_state=%s%s ==> next_comm=%s next_pid=%d next_prio=%d",
                &[
                    "prev_comm",
                    "prev_pid",
                    "prev_prio",
                    "prev_state",
                    "next_comm",
                    "next_pid",
                    "next_prio",
                ],
            ),
            "sched_process_fork" => (
                "comm=%s pid=%d child_comm=%s child_pid=%d",
                &["parent_comm", "parent_pid", "child_comm", "child_pid"],
            ),
            "softirq_raise" | "softirq_entry" | "softirq_exit" => ("vec=%u [action=%s]", &["vec"]),
            "irq_handler_exit" => ("irq=%d ret=%s", &["irq", "ret"]),
            "workqueue_execute_start" | "workqueue_execute_end" => {
                ("work struct %p: function %ps", &["work", "function"])
            }
            _ => return None,
        };
        let has_all = fields
            .iter()
            .all(|field| leaves.iter().any(|leaf| leaf.name == *field));
        let arguments = Vec::from_iter(fields.iter().map(|field| self.arguments_for(field)));
        has_all.then(|| format!("\"{text}\", {}", arguments.join(", ")))
    }

    fn arguments_for(&self, field: &str) -> String {
        match field {
            "prev_state" => {
                let letters = self.state_letters.chars().enumerate();
                let entries: String = letters
                    .map(|(bit, letter)| format!(", {{{}, \"{letter}\"}}", 1 << bit))
                    .collect();
                let preempted = 1 << self.state_letters.len();
                let state = format!("REC->prev_state & {}", preempted - 1);
                format!(
                    "{state} ? __print_flags({state}, \"|\"{entries}) : \"R\", REC->prev_state & {preempted} ? \"+\" : \"\""
                )
            }
            "vec" => {
                let entries: String = SOFTIRQS
                    .iter()
                    .enumerate()
                    .map(|(vector, name)| format!(", {{{vector}, \"{name}\"}}"))
                    .collect();
                format!("REC->vec, __print_symbolic(REC->vec{entries})")
            }
            "ret" => r#"REC->ret ? "handled" : "unhandled""#.to_owned(),
            _ => format!("REC->{field}"),
        }
    }
}

/// The system and the name that ftrace has for an event.
pub(super) fn ftrace_name(name: &str) -> Option<(&'static str, String)> {
    // These have `power_` in ftrace too.
    if matches!(name, "power_start" | "power_end" | "power_frequency") {
        return Some(("power", name.to_owned()));
    }
    PREFIXES.iter().find_map(|&(own_start, system, start)| {
        Some((system, format!("{start}{}", name.strip_prefix(own_start)?)))
    })
}

/// What LTTng calls a thread's `tid` is its `pid` in ftrace, where that of a process is its `tgid`.
pub(super) fn rename_threads(leaves: &mut [Leaf]) {
    for index in 0..leaves.len() {
        let name = &leaves[index].name;
        let Some(whose) = name
            .strip_suffix("tid")
            .filter(|whose| whose.is_empty() || whose.ends_with('_'))
        else {
            continue;
        };
        let (thread, process) = (format!("{whose}pid"), format!("{whose}tgid"));
        if let Some(clashing) = leaves.iter_mut().find(|leaf| leaf.name == thread) {
            clashing.name = process;
        }
        let leaf = &mut leaves[index];
        leaf.alias = Some(std::mem::replace(&mut leaf.name, thread));
    }
}
