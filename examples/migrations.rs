//! An analysis of your own, on every core: how often each task moved to another CPU.
//!
//!     cargo run --release --example migrations -- FILE
//!
//! It shows the three parts that the library's own analyses have too: a state for each slice, a rule
//! for the border between two slices, and a table.

use std::collections::BTreeMap;

use tracedat::{Analysis, Cell, Columns, Event, Format, Loss, Result, Scan, Slice, Table, Trace};

struct Migrations<'t> {
    switch: &'t Format,
}

/// What some consecutive events show of one task.
struct Task {
    name: String,
    /// The CPUs that it was switched onto first and last.
    first_cpu: u32,
    last_cpu: u32,
    moves: u64,
}

/// By pid.
type Tasks = BTreeMap<i64, Task>;

fn add(tasks: &mut Tasks, pid: i64, mut later: Task) {
    if let Some(earlier) = tasks.get(&pid) {
        // Neither side of a border could count a move across it.
        later.moves += earlier.moves + u64::from(earlier.last_cpu != later.first_cpu);
        later.first_cpu = earlier.first_cpu;
    }
    tasks.insert(pid, later);
}

impl<'t> Analysis<'t> for Migrations<'t> {
    type State = Tasks;
    type Output = Table;

    fn select(&self, scan: Scan<'t>) -> Scan<'t> {
        scan.formats([self.switch])
    }

    fn start(&self, _: &Slice) -> Tasks {
        Tasks::new()
    }

    fn observe(&self, tasks: &mut Tasks, event: &Event<'t>) -> Result<()> {
        let task = Task {
            name: event.text("next_comm")?.into_owned(),
            first_cpu: event.cpu(),
            last_cpu: event.cpu(),
            moves: 0,
        };
        add(tasks, event.int("next_pid")?, task);
        Ok(())
    }

    fn append(&self, earlier: &mut Tasks, later: Tasks) -> Result<()> {
        for (pid, task) in later {
            add(earlier, pid, task);
        }
        Ok(())
    }

    fn finish(&self, mut tasks: Tasks, _: &[Loss<'t>]) -> Result<Table> {
        // Each CPU has an idle task of its own, and all have pid 0.
        tasks.remove(&0);
        let mut table = Columns::<(i64, Task)>::new("migrations")
            .text("task", |(_, task)| &task.name)
            .signed("pid", |(pid, _)| *pid)
            .signed("moves", |(_, task)| task.moves)
            .table(tasks);
        table.sort_by("moves")?;
        Ok(table)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let trace = Trace::open(std::env::args_os().nth(1).ok_or("usage: migrations FILE")?)?;
    let switch = trace.format("sched_switch")?;
    let threads = std::thread::available_parallelism()?.get();
    let table = trace.scan().threads(threads).fold(&Migrations { switch })?;
    // With the feature `export`, `Export::table` writes it as CSV, Parquet or SQLite.
    for row in table.rows().iter().take(20) {
        if let [Cell::Text(name), Cell::Integer(pid), Cell::Integer(moves)] = &row[..] {
            println!("{moves:>8} {}-{pid}", tracedat::printable(name));
        }
    }
    Ok(())
}

#[test]
fn counts_what_a_plain_loop_does() -> Result<()> {
    let trace = Trace::open("testdata/sched.dat")?;
    let switch = trace.format("sched_switch")?;
    let (mut last_cpus, mut moves) = (BTreeMap::new(), 0);
    for event in trace.scan().formats([switch]) {
        let (event, mut has_moved) = (event?, false);
        if let pid @ 1.. = event.int("next_pid")? {
            has_moved = last_cpus
                .insert(pid, event.cpu())
                .is_some_and(|cpu| cpu != event.cpu());
        }
        moves += i128::from(has_moved);
    }

    let scan = trace.scan().slice_size(1).threads(3);
    assert!(moves > 0 && scan.slices()?.len() > 2);
    let table = scan.fold(&Migrations { switch })?;
    let found = table.rows().iter().map(|row| match row[2] {
        Cell::Integer(moves) => moves,
        _ => 0,
    });
    assert_eq!(found.sum::<i128>(), moves);
    Ok(())
}
