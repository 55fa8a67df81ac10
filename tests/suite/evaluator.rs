//! Random C expressions, rendered as print fmts and compiled by the C compiler.

use std::fmt::Write;
use std::process::Command;

use crate::support::*;
use crate::writer::{File, PLAIN, Shape, format_text};

/// `@` stands for the kernel's `long`, and `$` for its suffix. Each type has its size; 0 is a long's.
const TYPES: [(&str, usize); 10] = [
    ("signed char", 1),
    ("unsigned char", 1),
    ("short", 2),
    ("unsigned short", 2),
    ("int", 4),
    ("unsigned int", 4),
    ("@", 0),
    ("unsigned @", 0),
    ("long long", 8),
    ("unsigned long long", 8),
];

/// Operands are left without parentheses, so that precedence matters, except where C would be undefined.
fn expression(random: &mut Random, depth: usize) -> String {
    let choice = if depth == 0 {
        random.below(3)
    } else {
        random.below(16)
    };
    let mut operand = || {
        if choice < 3 {
            String::new()
        } else {
            expression(random, depth - 1)
        }
    };
    let (a, b, c) = (
        operand(),
        operand(),
        if choice == 9 {
            operand()
        } else {
            String::new()
        },
    );
    match choice {
        0 | 1 => format!("REC->f{}", random.below(TYPES.len())),
        2 => {
            let number = random.pick(&[
                "0",
                "1",
                "7",
                "017",
                "255",
                "2147483647",
                "0x80000000",
                "4294967296",
                "0xffffffffffffffff",
            ]);
            format!(
                "{number}{}",
                random.pick(&["", "", "U", "$", "U$", "LL", "ULL"])
            )
        }
        3..=6 => format!(
            "{a} {} {b}",
            random.pick(&[
                "+", "-", "*", "&", "|", "^", "<", ">=", "==", "!=", "&&", "||", "+", "-"
            ])
        ),
        7 => format!("({a})"),
        8 => format!("{} {a}", random.pick(&["-", "~", "!", "+"])),
        9 => format!("({a} ? {} : {c})", random.pick(&[&b[..], &b, ""])),
        10 => format!("({}){a}", random.pick(&TYPES).0),
        11 => format!("(({a}) {} (({b}) & 31))", random.pick(&["<<", ">>"])),
        12 => format!("({a} {} ((({b}) & 63) + 1))", random.pick(&["/", "%"])),
        13 => format!(
            "({{ typeof({a}) x{depth} = ({a}); {} y{depth} = ({b}); x{depth} < y{depth} ? x{depth} : y{depth}; }})",
            random.pick(&TYPES).0
        ),
        14 => format!(
            "({{ int v{depth} = 3; switch (({a}) & 3) {{ case 0: v{depth} += 1; case 1: v{depth} *= {b}; break; default: v{depth} = 9; }} v{depth}; }})"
        ),
        _ => format!("(int)sizeof({a})"),
    }
}

#[test]
fn random_expressions_equal_the_c_compilers() {
    for (seed, shape) in [
        (1, PLAIN),
        (
            2,
            Shape {
                big_endian: true,
                long: 4,
                ..PLAIN
            },
        ),
    ] {
        let mut random = Random(seed);
        let for_kernel = |text: &str| text.replace('@', "long").replace('$', "L");
        let for_host = |text: &str| {
            if shape.long == 8 {
                text.replace('@', "long long").replace('$', "LL")
            } else {
                text.replace('@', "int").replace('$', "")
            }
        };
        let size = |index: usize| {
            if TYPES[index].1 == 0 {
                shape.long
            } else {
                TYPES[index].1
            }
        };
        let declarations: Vec<_> = TYPES
            .iter()
            .enumerate()
            .map(|(index, (name, _))| format!("{name} f{index}"))
            .collect();
        let kernel_declarations: Vec<_> =
            declarations.iter().map(|text| for_kernel(text)).collect();
        let fields: Vec<_> = kernel_declarations
            .iter()
            .enumerate()
            .map(|(n, text)| (&text[..], 8 + 8 * n, size(n), n % 2 == 0))
            .collect();

        let mut source = format!(
            "#include <stdio.h>\nstruct r {{ {}; }};\nint main(void) {{\n",
            declarations.join("; ")
        );
        let (mut file, mut expressions) = (
            File {
                formats: Vec::new(),
                ..File::new(shape, vec![vec![]])
            },
            Vec::new(),
        );
        for id in 1..=1000 {
            let values: Vec<_> = TYPES
                .iter()
                .map(|_| [random.next(), random.next() % 9, !(random.next() % 9)][random.below(3)])
                .collect();
            let text = expression(&mut random, 4);
            let arguments = format!("\"%lld %d\", (long long)({text}), (int)sizeof({text})");
            let initial: Vec<_> = values.iter().map(|value| format!("{value}ULL")).collect();
            writeln!(
                source,
                "{{ volatile struct r r = {{ {} }}, *REC = &r; printf({arguments}); puts(\"\"); }}",
                initial.join(",")
            )
            .unwrap();
            let body: Vec<_> = values
                .iter()
                .enumerate()
                .flat_map(|(n, &value)| [shape.int(value, size(n)), vec![0; 8 - size(n)]].concat())
                .collect();
            file.formats.push((
                "test".into(),
                format_text("e", id, &fields, &for_kernel(&arguments)),
            ));
            file.buffers[0].1[0].push(shape.record(id.into(), id, 1, &body));
            expressions.push(text);
        }

        let directory = tempfile::tempdir().unwrap();
        let (code, program) = (
            directory.path().join("oracle.c"),
            directory.path().join("oracle"),
        );
        std::fs::write(&code, for_host(&source) + "}\n").unwrap();
        let compiler = std::env::var_os("CC").unwrap_or("cc".into());
        assert!(
            Command::new(compiler)
                .args(["-w", "-fwrapv", "-o"])
                .args([&program, &code])
                .status()
                .unwrap()
                .success()
        );
        let expected = lossy(&Command::new(program).output().unwrap().stdout);
        assert_eq!(expected.lines().count(), expressions.len());
        let trace = open(&file);
        for ((event, expected), text) in trace.events().zip(expected.lines()).zip(expressions) {
            assert_eq!(event.unwrap().message().to_string(), expected, "{text}");
        }
    }
}
