//! The events whose fields are known, with each way that kernels, trace-cmd and perf have spelt them.

use super::spelling::{Found, STATES, Spelling};
use super::tracers::POSITIONAL;
use crate::base::strings::SOFTIRQS;

pub(super) struct Known {
    pub(super) system: &'static str,
    pub(super) names: &'static [&'static str],
    /// Each is a type and a name.
    pub(super) fields: &'static [&'static str],
    /// As [`Spelling`] describes them.
    pub(super) spellings: &'static [&'static str],
}

const COMM_PID_PRIO: [&str; 3] = ["char[] comm", "pid_t pid", "int prio"];

/// Stands for every name that starts so.
const SYSCALL_EXITS: &str = "sys_exit_";

const KNOWN: &[Known] = &[
    Known {
        system: "sched",
        names: &["sched_switch"],
        fields: &[
            "char[] prev_comm",
            "pid_t prev_pid",
            "int prev_prio",
            "long prev_state",
            "char[] next_comm",
            "pid_t next_pid",
            "int next_prio",
        ],
        spellings: &[
            "prev_comm={0} prev_pid={1} prev_prio={2} prev_state={3:s} ==> next_comm={4} next_pid={5} next_prio={6}",
            "prev_comm={0} prev_pid={1} prev_prio={2} prev_state={3:n} next_comm={4} next_pid={5} next_prio={6}",
            "task {0}:{1} [{2}] ({3:s}) ==> {4}:{5} [{6}]",
            "task {0}:{1} [{2}] ==> {4}:{5} [{6}]",
            "{0}:{1} [{2}] {3:s} ==> {4}:{5} [{6}]",
        ],
    },
    Known {
        system: "sched",
        names: &["sched_waking", "sched_wakeup", "sched_wakeup_new"],
        fields: &["char[] comm", "pid_t pid", "int prio", "int target_cpu"],
        spellings: &[
            "comm={0} pid={1} prio={2} target_cpu={3}",
            "comm={0} pid={1} prio={2} success={_} target_cpu={3}",
            "task {0}:{1} [{2}] success={_} [{3}]",
            "task {0}:{1} [{2}] success={_}",
            "{0}:{1} [{2}] success={_} CPU:{3}",
            "{0}:{1} [{2}] CPU:{3}",
            "{0}:{1} [{2}]<CANT FIND FIELD success> CPU:{3}",
            "comm={0} pid={1} prio={2}",
        ],
    },
    Known {
        system: "sched",
        names: &["sched_stat_runtime"],
        fields: &["char[] comm", "pid_t pid", "u64 runtime", "u64 vruntime"],
        spellings: &[
            "comm={0} pid={1} runtime={2} [ns] vruntime={3}",
            "comm={0} pid={1} runtime={2} vruntime={3}",
            "comm={0} pid={1} runtime={2}",
            "task: {0}:{1} runtime: {2} [ns], vruntime: {3}",
        ],
    },
    Known {
        system: "sched",
        names: &[
            "sched_stat_wait",
            "sched_stat_sleep",
            "sched_stat_iowait",
            "sched_stat_blocked",
        ],
        fields: &["char[] comm", "pid_t pid", "u64 delay"],
        spellings: &["comm={0} pid={1} delay={2}", "task: {0}:{1} {_} {2}"],
    },
    Known {
        system: "sched",
        names: &["sched_migrate_task"],
        fields: &[
            "char[] comm",
            "pid_t pid",
            "int prio",
            "int orig_cpu",
            "int dest_cpu",
        ],
        spellings: &[
            "comm={0} pid={1} prio={2} orig_cpu={3} dest_cpu={4}",
            "task {0}:{1} [{2}] from: {3}  to: {4}",
        ],
    },
    Known {
        system: "sched",
        names: &["sched_process_exit"],
        fields: &["char[] comm", "pid_t pid", "int prio", "bool group_dead"],
        spellings: &[
            "comm={0} pid={1} prio={2} group_dead={3:r}",
            "comm={0} pid={1} prio={2}",
            "task {0}:{1} [{2}]",
        ],
    },
    Known {
        system: "sched",
        names: &[
            "sched_process_free",
            "sched_process_wait",
            "sched_wait_task",
        ],
        fields: &COMM_PID_PRIO,
        spellings: &["comm={0} pid={1} prio={2}", "task {0}:{1} [{2}]"],
    },
    Known {
        system: "sched",
        names: &["sched_process_fork"],
        fields: &[
            "char[] parent_comm",
            "pid_t parent_pid",
            "char[] child_comm",
            "pid_t child_pid",
        ],
        spellings: &[
            "comm={0} pid={1} child_comm={2} child_pid={3}",
            "parent_comm={0} parent_pid={1} child_comm={2} child_pid={3}",
            "parent {0}:{1}  child {2}:{3}",
        ],
    },
    Known {
        system: "sched",
        names: &["sched_process_exec"],
        fields: &["char[] filename", "pid_t pid", "pid_t old_pid"],
        spellings: &["filename={0} pid={1} old_pid={2}"],
    },
    Known {
        system: "task",
        names: &["task_newtask"],
        fields: &[
            "pid_t pid",
            "char[] comm",
            "u64 clone_flags",
            "short oom_score_adj",
        ],
        spellings: &["pid={0} comm={1} clone_flags={2:x} oom_score_adj={3}"],
    },
    Known {
        system: "task",
        names: &["task_rename"],
        fields: &[
            "pid_t pid",
            "char[] oldcomm",
            "char[] newcomm",
            "short oom_score_adj",
        ],
        spellings: &[
            "pid={0} oldcomm={1} newcomm={2} oom_score_adj={3}",
            "oldcomm={1} newcomm={2} oom_score_adj={3}",
        ],
    },
    Known {
        system: "irq",
        names: &["irq_handler_entry"],
        fields: &["int irq", "char[] name"],
        spellings: &["irq={0} name={1}", "irq={0} handler={1}"],
    },
    Known {
        system: "irq",
        names: &["irq_handler_exit"],
        fields: &["int irq", "int ret"],
        spellings: &["irq={0} ret={1:r}", "irq={0} return={1:r}"],
    },
    Known {
        system: "irq",
        names: &["softirq_raise", "softirq_entry", "softirq_exit"],
        fields: &["unsigned int vec"],
        spellings: &["vec={0}", "softirq={0}", "action={0:v}"],
    },
    Known {
        system: "workqueue",
        names: &["workqueue_queue_work"],
        fields: &[
            "void * work",
            "char[] function",
            "char[] workqueue",
            "int req_cpu",
            "int cpu",
        ],
        spellings: &[
            "work struct={0:x} function={1} workqueue={2} req_cpu={3} cpu={4}",
            "work={0:x} function={1} workqueue={2} req_cpu={3} cpu={4}",
            "work={0:x} function={1} req_cpu={3}",
        ],
    },
    Known {
        system: "workqueue",
        names: &[
            "workqueue_activate_work",
            "workqueue_execute_start",
            "workqueue_execute_end",
        ],
        fields: &["void * work", "char[] function"],
        spellings: &[
            "work struct {0:x}: function {1:w}",
            "work struct {0:x} function={1:w}",
            "work struct {0:x}",
            "work={0:x} function={1:w}",
            "work={0:x}",
        ],
    },
    Known {
        system: "workqueue",
        names: &["workqueue_insertion", "workqueue_execution"],
        fields: &["char[] thread", "char[] function"],
        spellings: &["thread={0} func={1:w}"],
    },
    Known {
        system: "power",
        names: &["cpu_idle", "cpu_frequency"],
        fields: &["u32 state", "u32 cpu_id"],
        spellings: &["state={0} cpu_id={1}"],
    },
    Known {
        system: "power",
        names: &["power_start", "power_frequency"],
        fields: &["u64 type", "u64 state", "u64 cpu_id"],
        spellings: &["type={0} state={1} cpu_id={2}", "type={0} state={1}"],
    },
    Known {
        system: "power",
        names: &["power_end"],
        fields: &["u64 cpu_id"],
        spellings: &["cpu_id={0}", "dummy={_}"],
    },
    Known {
        system: "power",
        names: &[
            "clock_enable",
            "clock_disable",
            "clock_set_rate",
            "power_domain_target",
        ],
        fields: &["char[] name", "u64 state", "u64 cpu_id"],
        spellings: &["name={0} state={1} cpu_id={2}", "{0} state={1} cpu_id={2}"],
    },
    Known {
        system: "raw_syscalls",
        names: &["sys_enter"],
        fields: &["long id"],
        spellings: &["NR {0}", "id={0}"],
    },
    Known {
        system: "raw_syscalls",
        names: &["sys_exit"],
        fields: &["long id", "long ret"],
        spellings: &["NR {0} = {1}", "id={0} ret={1}"],
    },
    Known {
        system: "syscalls",
        names: &[SYSCALL_EXITS],
        fields: &["long ret"],
        spellings: &["{_} -> {0:x}", "__syscall_nr={_} ret={0:x}", "{0:x}"],
    },
    Known {
        system: "ftrace",
        names: &["print", "bprint", "bputs"],
        fields: &["char[] ip", "char[] buf"],
        spellings: &["ip={0} buf={1}", "{0:f}: {1}", "{0:f}:", "{1}"],
    },
    Known {
        system: "ftrace",
        names: &["function"],
        fields: &["char[] ip", "char[] parent_ip"],
        spellings: &["{0:f} <-- {1:f}", "{0:f} <-{1:f}", "<-{1:f}", "{0:f}"],
    },
    Known {
        system: "ftrace",
        names: &["kernel_stack", "user_stack"],
        fields: &[],
        spellings: &[""],
    },
];

impl Known {
    /// `message` is the first of its kind.
    pub(super) fn named(
        system: Option<&str>,
        name: &str,
        message: &[u8],
    ) -> Option<&'static Known> {
        let name = if name.starts_with(SYSCALL_EXITS) {
            SYSCALL_EXITS
        } else {
            name
        };
        let is_named = |known: &&Known| {
            known.names.contains(&name) && system.is_none_or(|system| system == known.system)
        };
        let fits = |known: &&Known| {
            let mut found = vec![Found::Absent; known.fields.len()];
            known
                .compile()
                .iter()
                .any(|spelling| spelling.matches(message, &mut found))
        };
        KNOWN
            .iter()
            .find(is_named)
            .or_else(|| POSITIONAL.iter().find(is_named).filter(fits))
    }

    pub(super) fn compile(&self) -> Vec<Spelling> {
        self.spellings
            .iter()
            .map(|text| Spelling::compile(text, self.fields))
            .collect()
    }

    /// Messages are shown as they were written; a print fmt only carries the table of names.
    pub(super) fn print_fmt(&self) -> String {
        let entry = |key: usize, name: &str| format!(", {{{key}, \"{name}\"}}");
        match self.fields {
            ["unsigned int vec"] => {
                let entries: String = SOFTIRQS
                    .iter()
                    .enumerate()
                    .map(|(vector, name)| entry(vector, name))
                    .collect();
                format!("\"%s\", __print_symbolic(REC->vec{entries})")
            }
            [_, _, _, "long prev_state", ..] => {
                let letters = STATES
                    .iter()
                    .enumerate()
                    .filter(|(_, letter)| **letter != b'+');
                let entries: String = letters
                    .map(|(bit, &letter)| entry(1 << bit, &char::from(letter).to_string()))
                    .collect();
                format!(
                    "\"%s%s\", REC->prev_state & ~256 ? __print_flags(REC->prev_state & ~256, \"|\"{entries}) \
 : \"R\", REC->prev_state & 256 ? \"+\" : \"\""
                )
            }
            _ => "\"\"".to_owned(),
        }
    }
}
