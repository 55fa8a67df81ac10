//! Events as the caller's structs, and results as serde's data.

use serde::Deserialize;
use serde_json::json;
use tracedat::{ErrorKind, InterruptTimes, Rows, Timeline, Trace};

use crate::support::*;
use crate::writer::PLAIN;

#[test]
fn rows_hold_what_the_kernel_printed() {
    #[derive(Deserialize)]
    struct Switch<'a> {
        prev_comm: &'a str,
        prev_pid: i32,
        prev_state_name: &'a str,
        next_pid: i64,
        common_cpu: u32,
        common_sequence: u64,
        common_comm: &'a str,
        absent: Option<u8>,
    }

    let trace = recorded("sched");
    let text = lossy(&gunzip("sched.kernel.txt.gz"));
    let mut lines = text.split(": sched_switch: ").skip(1);
    let mut rows = Rows::new(trace.scan().select("sched_switch").unwrap());
    let mut count = 0;
    while let Some(row) = rows.next_row::<Switch>().unwrap() {
        let line = lines.next().unwrap();
        assert!(
            line.starts_with(&format!(
                "prev_comm={} prev_pid={} ",
                row.prev_comm, row.prev_pid
            )),
            "{line}"
        );
        assert!(
            line.contains(&format!("prev_state={} ==>", row.prev_state_name))
                && line.contains(&format!("next_pid={} ", row.next_pid))
        );
        assert!(
            row.common_cpu < 2
                && row.common_sequence == count
                && row.absent.is_none()
                && !row.common_comm.is_empty()
        );
        count += 1;
    }
    assert!(count > 100 && lines.next().is_none());
}

fn one_event() -> Trace {
    let fields = [
        ("unsigned int count", 8, 4, false),
        ("u16 pair[2]", 12, 4, false),
        ("char name[4]", 16, 4, false),
    ];
    open(&sample(
        PLAIN,
        &fields,
        "\"%s\", __print_symbolic(REC->count, {1, \"One\"})",
        b"\x01\0\0\0\x02\0\x03\0a\xff\0\0",
    ))
}

#[test]
fn serdes_attributes_and_other_types_work() {
    #[derive(Deserialize, Debug, PartialEq)]
    enum Count {
        Zero,
        One,
    }
    #[derive(Deserialize, Debug, PartialEq)]
    struct Row {
        #[serde(alias = "count")]
        number: u64,
        count_name: Count,
        #[serde(rename = "pair")]
        both: [u16; 2],
        name: String,
        #[serde(default)]
        absent: i8,
    }

    let trace = one_event();
    let rows: Vec<Row> = Rows::new(&trace)
        .into_iter_of()
        .unwrap()
        .map(Result::unwrap)
        .collect();
    assert_eq!(
        rows,
        [Row {
            number: 1,
            count_name: Count::One,
            both: [2, 3],
            name: "a\u{fffd}".into(),
            absent: 0
        }]
    );
}

#[test]
fn a_struct_that_cannot_fit_is_refused_before_any_event() {
    let trace = one_event();
    macro_rules! refusal {
        ($field:ident: $type:ty) => {{
            #[derive(Deserialize)]
            #[allow(dead_code)]
            struct Row {
                $field: $type,
            }
            let error = Rows::new(trace.scan().pids([]))
                .next_row::<Row>()
                .err()
                .unwrap();
            assert!(error.to_string().contains(stringify!($field)), "{error}");
            error.kind()
        }};
    }
    assert_eq!(refusal!(cuont: u32), ErrorKind::NotFound);
    assert_eq!(refusal!(count: i32), ErrorKind::WrongType);
    assert_eq!(refusal!(count: Option<u16>), ErrorKind::WrongType);
    assert_eq!(refusal!(count: String), ErrorKind::WrongType);
    assert_eq!(refusal!(pair: Vec<u8>), ErrorKind::WrongType);
    assert_eq!(refusal!(name: u64), ErrorKind::WrongType);
}

#[test]
fn events_and_results_are_serialized() {
    let event = serde_json::to_value(first(&one_event())).unwrap();
    assert_eq!(
        event["fields"],
        json!({"count": 1, "pair": [2, 3], "name": "a\u{fffd}"})
    );
    assert_eq!(
        (&event["ts"], &event["pid"], &event["event"]),
        (&json!(5), &json!(42), &json!("sample"))
    );

    let trace = Trace::from_bytes(
        "<idle>-0 [000] 10: sched_switch: swapper:0 [120] R ==> a:5 [120]\n\
        a-5 [000] 11: softirq_entry: vec=3\na-5 [000] 14: softirq_exit: vec=3\n\
        a-5 [000] 30: sched_switch: a:5 [120] S ==> swapper:0 [120]\n",
    )
    .unwrap();
    let tasks = serde_json::to_value(Timeline::new(&trace).summarize().unwrap()).unwrap();
    assert_eq!(
        (&tasks[0]["task"]["comm"], &tasks[0]["times"]["running"]),
        (&json!("a"), &json!(20))
    );
    let times = serde_json::to_value(InterruptTimes::of(&trace).unwrap()).unwrap();
    assert_eq!(
        (
            &times["softirqs"][0]["vector"],
            &times["softirqs"][0]["entry_to_exit"]["max"]
        ),
        (&json!("NET_RX"), &json!(3))
    );
}
