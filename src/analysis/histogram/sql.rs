//! sqlhist's statements without `JOIN`.

use super::Histogram;
use super::key::Key;
use crate::base::faults::invalid;
use crate::base::syntax::{Tokens, Word};
use crate::{Filter, Format, Result, Scan};

impl<'t> Histogram<'t> {
    /// Defines a histogram by the SQL of `trace-cmd sqlhist`: `SELECT keys FROM event [WHERE condition]`.
    /// `CAST(field AS _COUNTER_)` makes a field a [value](Self::of), and any other type is a [modifier](Self::by).
    pub fn from_sql(source: impl Into<Scan<'t>>, sql: &str) -> Result<Histogram<'t>> {
        let scan = source.into();
        let tokens = &mut Tokens::new(sql, 0)?;
        tokens.expect(&["SELECT"])?;
        let mut selected = Vec::new();
        while selected.is_empty() || tokens.accept(&[","])? {
            let (field, kind) = match tokens.cast()? {
                Some((field, kind)) => (field, kind.text),
                None => (tokens.sql_field()?, String::new()),
            };
            selected.push((field, kind, tokens.alias()?));
        }
        tokens.expect(&["FROM"])?;
        let event = tokens.word("an event")?;
        let format = scan
            .format(&event.text.replacen('.', "/", 1))
            .map_err(|error| error.pointing(sql, event.span))?;
        let alias = tokens.alias()?;
        if tokens.clone().accept(&["JOIN"])? {
            return Err(
                invalid("a statement with `JOIN` makes an event, not a histogram")
                    .pointing(sql, tokens.span.clone()),
            );
        }
        let clauses = tokens.where_clauses()?;
        tokens.expect_end("`WHERE`, `&&`")?;

        let mut histogram = Histogram::new(scan, format);
        for (field, kind, name) in selected {
            let bare = unqualified(&field, format, alias.as_ref());
            let is_value = matches!(&kind[..], "_counter_" | "counter");
            let text = if is_value || kind.is_empty() {
                bare.to_owned()
            } else {
                format!("{bare}.{kind}")
            };
            Key::bind(&text, format).map_err(|error| error.pointing(sql, field.span.clone()))?;
            if is_value {
                histogram.values.push(text);
            } else {
                histogram.keys.push((text, name.map(|name| name.text)));
            }
        }
        let formats = histogram
            .scan
            .clone()
            .formats([format])
            .selected_formats()
            .unwrap_or_default();
        for (span, mut condition) in clauses {
            // With all else blanked, the places in an error are those of the statement.
            let mut text = " ".repeat(span.start) + &sql[span];
            for word in condition.fields_mut() {
                let bare = unqualified(word, format, alias.as_ref());
                text.replace_range(
                    word.span.clone(),
                    &(" ".repeat(word.span.len() - bare.len()) + bare),
                );
            }
            let compile = |format: &&Format| {
                Filter::for_format(format, &text).map_err(|error| match error.span() {
                    Some(span) => error.pointing(sql, span),
                    None => error,
                })
            };
            let filters = formats.iter().map(compile).collect::<Result<Vec<_>>>()?;
            histogram.scan = histogram.scan.filter(&Filter::any(filters));
        }
        Ok(histogram)
    }
}

fn unqualified<'w>(field: &'w Word, format: &Format, alias: Option<&Word>) -> &'w str {
    let full_name = format!("{}.{}", format.system(), format.name());
    let qualifiers = [
        alias.map_or("", |alias| &alias.text),
        format.name(),
        &full_name,
    ];
    let without = |qualifier| field.text.strip_prefix(qualifier)?.strip_prefix('.');
    qualifiers
        .into_iter()
        .find_map(without)
        .unwrap_or(&field.text)
}
