//! Reads the text of `babeltrace2 --clock-cycles --no-delta`.

use std::collections::BTreeMap;

/// By the path of each number or string, its values: one, or those of the arrays around it.
pub type Fields = BTreeMap<String, Vec<String>>;

pub struct Line {
    pub cycles: Option<u64>,
    /// It may start with a host's name.
    pub name: String,
    /// Those of each pair of braces: the contexts, and then the payload.
    pub scopes: Vec<Fields>,
    /// The labels of its enums.
    pub labels: Vec<String>,
}

struct Parser<'t> {
    rest: &'t str,
    labels: Vec<String>,
}

pub fn lines(text: &str) -> Vec<Line> {
    let line = |text: &str| {
        let (cycles, text) = match text
            .strip_prefix('[')
            .and_then(|rest| rest.split_once("] "))
        {
            Some((cycles, rest)) => (cycles.parse().ok(), rest),
            None => (None, text),
        };
        let (name, rest) = text
            .split_once(": {")
            .map_or((text, ""), |(name, _)| (name, &text[name.len() + 2..]));
        let mut parser = Parser {
            rest,
            labels: Vec::new(),
        };
        let mut scopes = Vec::new();
        while !parser.rest.is_empty() {
            let mut fields = Fields::new();
            parser.value("", &mut fields);
            scopes.push(fields);
            parser.accept(",");
        }
        Line {
            cycles,
            name: name.to_owned(),
            scopes,
            labels: parser.labels,
        }
    };
    text.lines().map(line).collect()
}

impl Parser<'_> {
    fn accept(&mut self, mark: &str) -> bool {
        let rest = self.rest.strip_prefix(mark);
        self.rest = rest.map_or(self.rest, str::trim_start);
        rest.is_some()
    }

    fn skip_past(&mut self, mark: &str) -> String {
        let (before, after) = self.rest.split_once(mark).unwrap();
        self.rest = after.trim_start();
        before.to_owned()
    }

    fn value(&mut self, path: &str, fields: &mut Fields) {
        if self.accept("{") {
            while !self.accept("}") {
                // The choice of a variant has no name here.
                let is_named =
                    self.rest.split(' ').nth(1) == Some("=") && !self.rest.starts_with('"');
                let name = if is_named {
                    self.skip_past(" = ")
                } else {
                    "*".to_owned()
                };
                self.value(format!("{path}.{name}").trim_start_matches('.'), fields);
                self.accept(",");
            }
        } else if self.accept("[") {
            while !self.accept("]") {
                self.skip_past(" = ");
                self.value(path, fields);
                self.accept(",");
            }
        } else if self.accept("(") {
            let labels = self.skip_past(" : container = ");
            self.labels.extend(
                labels
                    .split('"')
                    .nth(1)
                    .filter(|_| labels.matches('"').count() == 2)
                    .map(str::to_owned),
            );
            self.value(path, fields);
            self.accept(")");
        } else {
            let value = if self.rest.starts_with('"') {
                self.string()
            } else {
                self.number()
            };
            fields.entry(path.to_owned()).or_default().push(value);
        }
    }

    fn number(&mut self) -> String {
        let (word, rest) = self.rest.split_at(self.rest.find([' ', ',']).unwrap());
        self.rest = rest.trim_start();
        let (digits, radix) = match word.as_bytes() {
            [b'0', b'x', ..] => (&word[2..], 16),
            [b'0', b'b', ..] => (&word[2..], 2),
            [b'0', b'0'..=b'7', ..] => (word, 8),
            _ => return word.to_owned(),
        };
        u64::from_str_radix(digits, radix).unwrap().to_string()
    }

    fn string(&mut self) -> String {
        let mut text = String::new();
        let mut characters = self.rest[1..].chars();
        loop {
            match characters.next().unwrap() {
                '"' => break,
                '\\' => text.push(match characters.next().unwrap() {
                    'n' => '\n',
                    't' => '\t',
                    other => other,
                }),
                other => text.push(other),
            }
        }
        self.rest = characters.as_str().trim_start();
        text
    }
}
