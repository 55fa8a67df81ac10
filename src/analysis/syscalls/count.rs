//! The fold that reads the events of system calls.

use super::events::{CallNames, Named, Role, Syscall};
use super::pairing::{Edge, Family, Step};
use crate::analysis::machines::Machines;
use crate::analysis::pairs::Pairs;
use crate::analysis::roles::{Roles, key_limit};
use crate::base::faults::beyond_limit;
use crate::{Analysis, Error, ErrorKind, Event, Field, Limits, Loss, Result, Scan, Slice};

pub(super) struct Count<'t> {
    pub(super) roles: Roles<Role<'t>>,
    pub(super) names: CallNames<'t>,
    pub(super) machines: Machines,
    pub(super) limits: Limits,
}

impl<'t> Analysis<'t> for Count<'t> {
    /// Those of the events that name their call, and of those that have its number.
    type State = [Pairs<Family>; 2];
    /// The family that has more events.
    type Output = Family;

    fn select(&self, scan: Scan<'t>) -> Scan<'t> {
        scan.learn_task_names()
    }

    #[cfg(feature = "serde")]
    fn packing(&self) -> Option<crate::Packing<Self::State>> {
        Some(crate::Packing::with_serde())
    }

    fn start(&self, slice: &Slice) -> Self::State {
        [(); 2].map(|()| Pairs::new(Family::default(), slice))
    }

    #[inline]
    fn observe(&self, [named, numbered]: &mut Self::State, event: &Event<'t>) -> Result<()> {
        named.see_gaps(event, &self.machines);
        numbered.see_gaps(event, &self.machines);
        let number = |field: &Field| Some(field.try_uint(event.payload())? as i64);
        let machine = self.machines.number(event.trace());
        let role = match self.roles.of(event) {
            Some(Role::Call(fields)) => fields,
            Some(Role::Exec { pid, old_pid }) => {
                numbered
                    .totals
                    .execs
                    .insert((machine, event.pid()), event.timestamp());
                if let Some((pid, old_pid)) = number(pid)
                    .zip(number(old_pid))
                    .filter(|(new, old)| new != old)
                {
                    let takeover = ((machine, pid as i32), event.timestamp());
                    for pairs in [named, numbered] {
                        pairs.step((machine, old_pid as i32), Step::LeavesPid(takeover));
                        pairs.step(takeover.0, Step::TakesPid(takeover));
                    }
                }
                return Ok(());
            }
            Some(Role::Fork { child }) => {
                let compat_tasks = &mut numbered.totals.compat_tasks;
                let child = (machine, number(child).unwrap_or(0) as i32);
                match compat_tasks.contains(&(machine, event.pid())) {
                    true => compat_tasks.insert(child),
                    false => compat_tasks.remove(&child),
                };
                return Ok(());
            }
            None => return Ok(()),
        };
        let task = (machine, event.pid());
        let is_compat =
            numbered.totals.has_compat_tasks && numbered.totals.compat_tasks.contains(&task);
        let (pairs, call) = match role.call {
            Named::ByEvent(position) => (named, Some(Syscall::Name(position))),
            Named::Unknown(field, true) => (named, number(field).map(Syscall::Compat)),
            Named::Unknown(field, false) => (named, number(field).map(Syscall::Number)),
            Named::ByField(field) if is_compat => (numbered, number(field).map(Syscall::Compat)),
            Named::ByField(field) => (numbered, number(field).map(Syscall::Number)),
        };
        let Some(call) = call else { return Ok(()) };
        if let Some(arguments) = role.arguments.filter(|_| !is_compat)
            && let doubts @ Some(_) = pairs.totals.doubtful_calls.entry(task).or_insert(Some(0))
        {
            // Both machines are little-endian, and a 64-bit program has addresses in its registers.
            let mut words = arguments
                .try_bytes(event.payload())
                .unwrap_or_default()
                .chunks_exact(8);
            *doubts = doubts
                .filter(|_| words.all(|word| word[4..] == [0; 4]))
                .map(|count| count + 1);
        }
        let known_name = pairs.totals.task_names.entry(task).or_default();
        if let Some(name) = event.task_name_bytes() {
            name.clone_into(known_name);
        }
        let edge = Edge {
            call,
            time: event.timestamp(),
            is_exit: role.is_exit,
            result: role.result.filter(|_| role.is_exit).and_then(number),
            is_x86_64: role.is_x86_64,
        };
        pairs.step(task, Step::Edge(edge));
        self.check_size(&pairs.totals)
    }

    fn append(&self, earlier: &mut Self::State, later: Self::State) -> Result<()> {
        for (pairs, later) in earlier.iter_mut().zip(later) {
            let more = pairs.append(later);
            pairs.totals.takeovers.extend(more.takeovers);
            if pairs.totals.has_compat_tasks || more.has_compat_tasks {
                let reason = "a slice does not know which tasks run 32-bit programs";
                return Err(Error::new(ErrorKind::NotSliceable, reason));
            }
            for (task, calls) in more.doubtful_calls {
                let doubts = pairs.totals.doubtful_calls.entry(task).or_insert(Some(0));
                *doubts = doubts.zip(calls).map(|(earlier, later)| earlier + later);
            }
            for (key, totals) in more.totals {
                pairs.totals.totals.entry(key).or_default().merge(totals);
            }
            for (task, name) in more.task_names {
                let known_name = pairs.totals.task_names.entry(task).or_default();
                if !name.is_empty() {
                    *known_name = name;
                }
            }
            self.check_size(&pairs.totals)?;
        }
        Ok(())
    }

    fn finish(&self, [mut named, mut numbered]: Self::State, _: &[Loss<'t>]) -> Result<Family> {
        named.totals.pair_takeovers();
        numbered.totals.pair_takeovers();
        Ok(std::cmp::max_by_key(
            named.totals,
            numbered.totals,
            |family| {
                let counts = family
                    .totals
                    .values()
                    .map(|totals| totals.entries + totals.exits);
                counts.sum::<u64>()
            },
        ))
    }
}

impl<'t> Count<'t> {
    pub(super) fn bind(source: &Scan<'t>) -> (Count<'t>, Scan<'t>) {
        let names = CallNames::of(source);
        let (roles, scan) = Roles::bind(source, |format, trace| Role::of(format, trace, &names));
        let count = Count {
            roles,
            names,
            machines: Machines::of(&scan),
            limits: scan.limits(),
        };
        (count, scan)
    }

    #[inline]
    fn check_size(&self, family: &Family) -> Result<()> {
        let (most_tasks, most_keys) = (self.limits.task_limit(), key_limit(self.limits));
        if family.task_names.len() > most_tasks {
            return Err(beyond_limit("the number of tasks", most_tasks, "max_tasks"));
        }
        if family.totals.len() > most_keys {
            let what = "the number of pairs of a task and a system call";
            return Err(beyond_limit(what, most_keys, "max_tasks"));
        }
        Ok(())
    }
}
