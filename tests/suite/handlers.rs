//! Handlers and call chains.

use tracedat::{Flow, Handlers};

use crate::support::*;

#[test]
fn each_event_reaches_its_handlers_between_start_and_end() {
    let (trace, text) = (recorded("sched"), lossy(&gunzip("sched.kernel.txt.gz")));
    let mut calls = Vec::new();
    let note = |call| {
        move |calls: &mut Vec<_>| {
            calls.push(call);
            Ok(())
        }
    };
    Handlers::<Vec<&str>>::new()
        .on_start(note("start"))
        .on("sched/sched_switch", |calls, _| note("switch")(calls))
        .on("irq/*", |calls, _| note("irq")(calls))
        .on_unhandled(|calls, _| note("other")(calls))
        .on_end(note("end"))
        .run(&trace, &mut calls)
        .unwrap();
    let count = |name| calls.iter().filter(|call| **call == name).count();
    assert_eq!((calls[0], calls[calls.len() - 1]), ("start", "end"));
    assert_eq!(count("switch"), text.matches(" sched_switch: ").count());
    assert_eq!(
        count("irq"),
        text.matches(": softirq_").count()
            + text.matches(": irq_handler_").count()
            + text.matches(": tasklet_").count()
    );
    assert_eq!(
        calls.len() - 2,
        4772 - text.matches("<stack trace>").count()
    );
}

#[test]
fn a_handler_can_stop_the_run_or_fail_with_its_own_error() {
    #[derive(Debug, PartialEq)]
    enum Own {
        Enough,
        Library(String),
    }
    impl From<tracedat::Error> for Own {
        fn from(error: tracedat::Error) -> Own {
            Own::Library(error.to_string())
        }
    }
    let trace = recorded("sched");
    let run = |pattern, third: fn() -> Result<Flow, Own>| {
        let mut state = (0, false);
        let handlers = Handlers::<(u32, bool), Own>::new().on(pattern, |state, _| {
            state.0 += 1;
            if state.0 == 3 {
                third()
            } else {
                Ok(Flow::Continue)
            }
        });
        let result = handlers
            .on_end(|state| {
                state.1 = true;
                Ok(())
            })
            .run(&trace, &mut state);
        (result, state)
    };
    assert_eq!(run("sched", || Ok(Flow::Stop)), (Ok(()), (3, true)));
    assert_eq!(
        run("sched", || Err(Own::Enough)),
        (Err(Own::Enough), (3, false))
    );
    assert!(
        matches!(run("shed", || Ok(Flow::Stop)), (Err(Own::Library(text)), (0, false)) if text.contains("sched"))
    );
}

#[test]
fn losses_are_handled_even_if_no_event_is() {
    let mut lost = 0;
    Handlers::<usize>::new()
        .on_loss(|lost, _| {
            *lost += 1;
            Ok(())
        })
        .run(&recorded("lost"), &mut lost)
        .unwrap();
    assert_eq!(
        lost,
        lossy(&gunzip("lost.report.txt.gz"))
            .matches("DROPPED")
            .count()
    );
}

#[test]
fn call_chains_are_the_stacks_that_the_kernel_printed() {
    let (trace, text) = (recorded("sched"), lossy(&gunzip("sched.kernel.txt.gz")));
    let mut ours = Vec::new();
    for event in trace.scan().call_chains().events().map(Result::unwrap) {
        assert_ne!(event.name(), "kernel_stack");
        ours.extend(
            event
                .frames()
                .map(|frame| frame.symbol().unwrap().into_owned()),
        );
    }
    let mut theirs: Vec<_> = text
        .lines()
        .filter_map(|line| line.strip_prefix(" => "))
        .collect();
    // A chain comes at its event's time, which may be before another CPU's stack.
    ours.sort();
    theirs.sort();
    assert_eq!(ours, theirs);

    let probes = recorded("probes");
    let open = probes
        .scan()
        .call_chains()
        .events()
        .next()
        .unwrap()
        .unwrap();
    let frames: Vec<_> = open
        .frames()
        .map(|frame| (frame.address(), frame.is_user()))
        .collect();
    assert_eq!(
        (open.name(), frames),
        ("open", vec![(Some(0x4b0642), true)])
    );
}

#[test]
fn a_pattern_may_have_a_condition() {
    let (trace, mut idle) = (recorded("sched"), 0);
    let handlers = Handlers::<usize>::new().on("sched_switch: next_pid == 0", |idle, _| {
        *idle += 1;
        Ok(())
    });
    handlers.run(&trace, &mut idle).unwrap();
    assert_eq!(
        idle,
        lossy(&gunzip("sched.kernel.txt.gz"))
            .matches(" next_pid=0 ")
            .count()
    );
}
