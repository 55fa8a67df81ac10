//! Formats and typed fields.

use tracedat::{Abi, ErrorKind, EventFlags, Format, Value};

use crate::support::*;
use crate::writer::{PLAIN, Shape, format_text};

/// The values are those that the module in `testdata/recording` assigns.
#[test]
fn every_kind_of_field_has_the_value_that_was_recorded() {
    let trace = recorded("printk");
    let event = |name| {
        trace
            .scan()
            .formats([trace.format(name).unwrap()])
            .events()
            .nth(3)
            .unwrap()
            .unwrap()
    };
    let fields = event("demo/demo_fields");
    let shown: Vec<_> = fields
        .fields()
        .map(|(field, value)| format!("{}={}", field.name(), value.unwrap()))
        .collect();
    assert_eq!(
        shown[..9].join(" "),
        "tiny=-3 small=-900 big=-15000000000 odd=1 fixed={-1,3,-32768} full=abcd mac={2,0,94,16,0,255} text=e text list={1,3735928559,0}"
    );
    assert_eq!(
        fields.cpu_mask("mask").unwrap().to_string(),
        "0,2,32,63-64,69"
    );
    assert_eq!(
        (fields.int("tiny").unwrap(), fields.uint("odd").unwrap()),
        (-3, 1)
    );
    let relative = event("demo_relative");
    assert_eq!(relative.text("text").unwrap(), "ative");
    assert_eq!(
        relative.array("list").unwrap().uints().collect::<Vec<_>>(),
        [1, 0xdead_beef, 0]
    );
}

#[test]
fn misuse_is_an_error_that_explains_itself() {
    let trace = recorded("sched");
    let event = first(&trace);
    assert_eq!(
        (event.name(), event.task_name().as_ref(), event.pid()),
        ("softirq_raise", "trace-cmd", 126)
    );
    assert_eq!(event.flags(), EventFlags::IRQS_OFF | EventFlags::HARDIRQ);
    let switch = trace.format("sched_switch").unwrap();
    assert_eq!(
        event
            .int(switch.field("prev_pid").unwrap())
            .unwrap_err()
            .kind(),
        ErrorKind::WrongType
    );
    assert_eq!(event.int(switch.field("common_pid").unwrap()).unwrap(), 126);
    assert_eq!(event.text("vec").unwrap_err().kind(), ErrorKind::WrongType);
    assert!(
        trace
            .format("sched_swich")
            .unwrap_err()
            .to_string()
            .contains("did you mean `sched/sched_switch`")
    );
    assert!(
        switch
            .field("next_pdi")
            .unwrap_err()
            .to_string()
            .contains("`next_pid`")
    );
    let ambiguous = recorded("synthetic-tai").format("wakeup").unwrap_err();
    assert!(
        ambiguous.kind() == ErrorKind::Ambiguous
            && ambiguous
                .to_string()
                .contains("`ftrace/wakeup` or `synthetic/wakeup`")
    );
}

#[test]
fn odd_declarations_parse() {
    let payload = [
        &[0; 8][..],
        b"ab\0d",
        &[20, 0, 2, 0, 22, 0, 2, 0],
        b"x\0y\0",
    ]
    .concat();
    let cases = [
        ("char name[2 + 2]", 4, "ab"),
        ("foo_t name[1+1]", 4, "{25185,25600}"),
        ("foo_t name[COUNT]", 4, "61620064"),
        ("struct pair name", 4, "61620064"),
        ("const char __attribute__((user)) * name", 4, "1677746785"),
        ("char name", 0, "ab"),
        ("u32 name", 0, "{1677746785,131092,131094,7929976}"),
    ];
    for (declaration, size, expected) in cases {
        let format = Format::parse(
            "s",
            format_text("e", 1, &[(declaration, 8, size, false)], "\"\""),
            Abi::LITTLE_64,
        )
        .unwrap();
        assert_eq!(
            format
                .field("name")
                .unwrap()
                .value(&payload)
                .unwrap()
                .to_string(),
            expected,
            "{declaration}"
        );
    }
    let format = Format::parse(
        "s",
        format_text(
            "e",
            1,
            &[("__data_loc char[][2] names", 12, 8, true)],
            "\"\"",
        ),
        Abi::LITTLE_64,
    )
    .unwrap();
    let Value::TextArray(names) = format.fields()[0].value(&payload).unwrap() else {
        panic!("not strings")
    };
    assert_eq!(names.iter().collect::<Vec<_>>(), [b"x", b"y"]);
    assert!(
        Format::parse(
            "s",
            "name: e\nID: 1\nformat:\n\tfield:int a;\toffset:x;\n",
            Abi::LITTLE_64
        )
        .is_err()
    );
}

#[test]
fn a_big_endian_cpumask_keeps_the_order_of_its_longs() {
    let shape = Shape {
        big_endian: true,
        long: 4,
        ..PLAIN
    };
    let body = [
        shape.int(8 << 16 | 12, 4),
        shape.int(0x10f, 4),
        shape.int(2, 4),
    ]
    .concat();
    let trace = open(&sample(
        shape,
        &[("__data_loc cpumask_t cpus", 8, 4, false)],
        "\"%s\", __get_cpumask(cpus)",
        &body,
    ));
    assert_eq!(first(&trace).value("cpus").unwrap().to_string(), "0-3,8,33");
    assert_eq!(first(&trace).message().to_string(), "00000002,0000010f");
}
