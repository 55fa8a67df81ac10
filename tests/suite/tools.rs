//! What a tool that is built on the crate needs: ownership, ids, names, errors and Arrow.

use std::error::Error as _;
use std::io;
use std::sync::Arc;

use tracedat::{Abi, ErrorKind, Format, Join, OwnedEvent, OwnedEvents, OwnedScan, Trace, Value};

use crate::support::*;
use crate::writer::{PLAIN, format_text};

#[test]
fn owned_events_outlive_everything_else() {
    fn shareable<T: Send + Sync + 'static>() {}
    shareable::<(OwnedScan, OwnedEvents, OwnedEvent)>();

    let file = sample(
        PLAIN,
        &[("int n", 8, 4, true)],
        "\"n=%d\", REC->n",
        &[7, 0, 0, 0],
    );
    let bytes: Arc<[u8]> = file.bytes().into();
    let trace = Arc::new(Trace::from_owner(bytes.clone()).unwrap());
    let field = trace.format("sample").unwrap().field("n").unwrap().id();
    let event = OwnedScan::from(trace).events().next().unwrap().unwrap();
    assert!(bytes.as_ptr_range().contains(&event.payload().as_ptr()));
    let read = std::thread::spawn(move || (event.int(field).unwrap(), event.message().to_string()));
    assert_eq!(read.join().unwrap(), (7, "n=7".to_owned()));
    assert_eq!(Arc::strong_count(&bytes), 1);
}

#[test]
fn an_id_stands_for_its_own_format_or_field_only() {
    let (trace, other) = (recorded("sched"), recorded("sched"));
    let event = first(&trace);
    let format = event.format();
    assert_eq!(
        (
            trace.format_of(format.unique_id()),
            other.format_of(format.unique_id())
        ),
        (Some(format), None)
    );
    for field in format.fields().iter().chain(format.common_fields()) {
        assert_eq!(
            event.value(field.id()).unwrap(),
            event.value(field.name()).unwrap()
        );
        assert_eq!(
            first(&other).value(field.id()).unwrap_err().kind(),
            ErrorKind::WrongType
        );
    }
    assert!(format.find_field("absent").is_none());
}

#[test]
fn a_name_is_what_the_kernel_prints_for_the_field() {
    let fields = [
        ("int state", 8, 4, true),
        ("int plain", 12, 4, true),
        ("unsigned long call_site", 16, 8, false),
        ("const char * what", 24, 8, false),
    ];
    let print_fmt = r#""%s %d %lx %s", REC->state ? __print_flags(REC->state, "|", {1, "A"}, {2, "B"}) : "none", REC->plain, REC->call_site, REC->what"#;
    let mut file = sample(
        PLAIN,
        &fields,
        print_fmt,
        &[3u64, 0x1010, 0x3000].map(u64::to_le_bytes).concat(),
    );
    let again = PLAIN.record(6, 1, 42, &[0; 24]);
    file.buffers[0].1[0].push(again);
    file.symbols = "1000 T bake\n2000 T end\n".into();
    file.printk = "0x3000 : \"Start baking\"\n".into();
    let trace = open(&file);
    let names: Vec<_> = trace
        .events()
        .map(Result::unwrap)
        .map(|event| {
            fields.map(|field| {
                event
                    .name_of(field.0.rsplit(' ').next().unwrap())
                    .unwrap()
                    .unwrap_or_default()
            })
        })
        .collect();
    assert_eq!(
        names,
        [["A|B", "", "bake", "Start baking"], ["none", "", "", ""]]
    );
    for filter in [
        "sample: state == \"A|B\"",
        "sample: state_name ~ \"n*\"",
        "sample: what == \"Start baking\"",
    ] {
        assert_eq!(
            trace.scan().select(filter).unwrap().events().count(),
            1,
            "{filter}"
        );
    }

    let format = trace.format("sample").unwrap();
    let join = Join::new(&trace, "pair", format, format)
        .on("plain", "plain")
        .start_field_as("state", "before")
        .end_field("state")
        .start_field("call_site")
        .start_field("what")
        .build()
        .unwrap();
    let event = join.scan(&trace).events().next().unwrap().unwrap();
    assert_eq!(
        event.message().to_string(),
        "before=A|B state=none call_site=bake what=Start baking"
    );
    assert_eq!(event.name_of("what").unwrap().unwrap(), "Start baking");

    #[cfg(feature = "export")]
    for (format, expected) in [
        (tracedat::ExportFormat::Csv, ",A|B,bake,Start baking\n"),
        (
            tracedat::ExportFormat::JsonLines,
            r#""state_name":"none","call_site_name":null,"what_name":null}"#,
        ),
    ] {
        let mut text = Vec::new();
        tracedat::Export::events(format, &trace)
            .names(true)
            .write_to(&mut text)
            .unwrap();
        assert!(lossy(&text).contains(expected), "{}", lossy(&text));
    }
}

#[test]
fn a_format_that_was_parsed_alone_has_messages() {
    let text = format_text("tick", 7, &[("int n", 8, 4, true)], "\"n=%#x\", REC->n");
    let format = Format::parse("mine", text, Abi::LITTLE_64).unwrap();
    assert_eq!(
        format.message(&[7, 0, 0, 0, 1, 0, 0, 0, 0xfe, 0, 0, 0]),
        "n=0xfe"
    );
}

#[test]
fn values_and_errors_convert() {
    assert_eq!(
        [
            Value::Signed(-1),
            Value::Unsigned(2),
            Value::Unsigned(u64::MAX)
        ]
        .map(|value| value.as_i64()),
        [Some(-1), Some(2), None]
    );
    assert_eq!(
        [Value::Text(b"a"), Value::Text(b"\xff"), Value::Signed(1)].map(|value| value.as_str()),
        [Some("a"), None, None]
    );
    let error = Trace::open(path("absent.dat")).unwrap_err();
    assert!(error.source().unwrap().is::<io::Error>());
    let converted = io::Error::from(error);
    assert!(
        converted.kind() == io::ErrorKind::NotFound && converted.to_string().contains("absent.dat")
    );
    assert_eq!(
        tracedat::Error::from(converted).path(),
        Some(&*path("absent.dat"))
    );
}

#[cfg(feature = "arrow-60")]
#[test]
fn arrows_tables_hold_the_events_with_or_without_order() {
    use arrow_array::cast::AsArray;
    use arrow_array::types::{Int32Type, Int64Type};
    use tracedat::{Export, ExportFormat};

    let reference = lossy(&gunzip("lost.report.txt.gz"));
    let expected: Vec<(i64, i32)> = reference
        .lines()
        .filter_map(|line| {
            let (head, message) = line.split_once(": sched_switch: ")?;
            let pid = message.split_once("next_pid=")?.1.split(' ').next()?;
            Some((
                head.rsplit(' ').next()?.replace('.', "").parse().ok()?,
                pid.parse().ok()?,
            ))
        })
        .collect();
    assert!(expected.len() > 100);
    let trace = recorded("lost");
    for has_sequence in [true, false] {
        let mut rows = Vec::new();
        let mut losses = 0;
        Export::events(ExportFormat::Arrow, trace.scan().threads(2))
            .sequence(has_sequence)
            .for_each_batch(|table, batch| {
                if table == "sched/sched_switch" {
                    assert_eq!(
                        batch.column_by_name("common_sequence").is_some(),
                        has_sequence
                    );
                    let times = batch["common_timestamp"]
                        .as_primitive::<Int64Type>()
                        .values();
                    let pids = batch["next_pid"].as_primitive::<Int32Type>().values();
                    rows.extend(times.iter().copied().zip(pids.iter().copied()));
                } else if table == "losses" {
                    losses += batch.num_rows();
                }
                Ok(())
            })
            .unwrap();
        if !has_sequence {
            rows.sort();
        }
        assert_eq!((&rows, losses), (&expected, 1));
    }
}

#[cfg(feature = "arrow-60")]
#[test]
fn leaving_out_the_call_chains_changes_no_other_table() {
    use std::collections::BTreeMap;
    use tracedat::{Export, ExportFormat};

    let trace = recorded("sched");
    let tables_of = |export: Export<'_>| {
        let mut tables = BTreeMap::<_, Vec<_>>::new();
        let keep = |name: &str, batch| {
            tables.entry(name.to_owned()).or_default().push(batch);
            Ok(())
        };
        export.for_each_batch(keep).unwrap();
        tables
    };
    let export = || Export::events(ExportFormat::Arrow, &trace);
    let mut others = tables_of(export());
    let chains = others.remove_entry("call_chains").unwrap();
    assert!(chains.1[0].num_rows() > 1000);
    assert!(tables_of(export().call_chain_table(false)) == others);
    assert!(tables_of(export().only_table("call_chains")) == BTreeMap::from([chains]));
}

#[test]
fn a_cancelled_scan_ends_even_if_it_selects_nothing_and_skips_damage() {
    let (trace, log) = (recorded("sched"), tracedat::DamageLog::new());
    let scan = trace.scan().pids([-5]).skip_damage(&log).cancel_if(|| true);
    let kinds = Vec::from_iter(scan.events().map(|event| event.unwrap_err().kind()));
    assert_eq!(kinds, [tracedat::ErrorKind::Cancelled]);
}
