//! The model of a trace viewer: a struct that owns a trace and an index of its events, jumps to a
//! row, and walks back from a switch to the wakeup that caused it.
//!
//!     cargo run --release --example viewer -- FILE ROW

use std::sync::Arc;

use tracedat::{FieldId, FormatId, OwnedEvent, OwnedScan, Position, Result, Trace};

struct Model {
    scan: OwnedScan,
    rows: Vec<Position>,
    waking: FormatId,
    woken_pid: FieldId,
    prev_pid: FieldId,
    next_pid: FieldId,
}

impl Model {
    fn open(path: &str) -> Result<Model> {
        let trace = Arc::new(Trace::open(path)?);
        let scan = OwnedScan::new(trace.clone(), |trace| Ok(trace.scan().call_chains()))?;
        let mut rows = Vec::new();
        let mut events = scan.events();
        while let Some(event) = events.next_ref()? {
            rows.push(event.position());
        }
        let (waking, switch) = (trace.format("sched_waking")?, trace.format("sched_switch")?);
        Ok(Model {
            scan,
            rows,
            waking: waking.unique_id(),
            woken_pid: waking.field("pid")?.id(),
            prev_pid: switch.field("prev_pid")?.id(),
            next_pid: switch.field("next_pid")?.id(),
        })
    }

    fn row(&self, number: usize) -> Result<Option<OwnedEvent>> {
        self.rows
            .get(number)
            .map(|&position| self.scan.event_at(position))
            .transpose()
    }

    /// `None` if the event is no switch, or its task was preempted and not woken.
    fn cause(&self, switch: &OwnedEvent) -> Result<Option<OwnedEvent>> {
        let Ok(pid) = switch.int(self.next_pid) else {
            return Ok(None);
        };
        let formats = [self.waking, self.next_pid.format()];
        let earlier = self.scan.with(|scan| {
            Ok(scan
                .format_ids(formats)
                .position_range(..switch.position())
                .reversed())
        })?;
        for event in earlier.events() {
            let event = event?;
            let is_waking = event.format().unique_id() == self.waking;
            // The wakeup may be among the events that were lost.
            if event.follows_gap() || !is_waking && event.int(self.prev_pid)? == pid {
                break;
            }
            if is_waking && event.int(self.woken_pid)? == pid {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().collect();
    let [_, path, row] = &arguments[..] else {
        return Err("usage: viewer FILE ROW".into());
    };
    let model = Model::open(path)?;
    let event = model
        .row(row.parse()?)?
        .ok_or("the trace has no such row")?;
    println!("{event}");
    if let Some(wakeup) = model.cause(&event)? {
        println!("because of\n{wakeup}");
    }
    Ok(())
}

#[test]
fn walking_back_finds_the_wakeups_that_a_forward_pass_remembers() -> Result<()> {
    let model = Model::open(concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/sched.dat"))?;
    let mut last_wakeups = std::collections::HashMap::new();
    let mut found = 0;
    for number in 0..1000 {
        let event = model.row(number)?.unwrap();
        if event.name() == "sched_waking" {
            last_wakeups.insert(event.int("pid")?, event.position());
        } else if event.name() == "sched_switch" {
            let expected = last_wakeups.get(&event.int("next_pid")?).copied();
            assert_eq!(
                model.cause(&event)?.map(|wakeup| wakeup.position()),
                expected
            );
            found += usize::from(expected.is_some());
            last_wakeups.remove(&event.int("prev_pid")?);
        }
    }
    assert!(found > 20);
    Ok(())
}
