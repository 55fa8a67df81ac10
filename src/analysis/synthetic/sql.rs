//! The SQL of `trace-cmd sqlhist`.

use super::{END, Join, Operand, Operator, START, Source, Synthetic};
use crate::base::faults::invalid;
use crate::base::strings::suggestion;
use crate::base::syntax::{Condition, Token, Tokens, Word};
use crate::{Error, ErrorKind, Format, Result, Trace};
use std::ops::Range;

/// One item of the `SELECT` list.
struct Selected {
    first: Word,
    second: Option<(Operator, Word)>,
    name: Option<Word>,
    /// The printf conversion that a `CAST` asks for.
    conversion: Option<&'static str>,
}

/// The event that a field in the `WHERE` clause belongs to.
#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Side(usize),
    NewEvent,
}

struct Query<'s, 't> {
    sql: &'s str,
    join: Join<'t>,
    aliases: [Option<Word>; 2],
}

impl<'t> Synthetic<'t> {
    /// Defines an event by the SQL of `trace-cmd sqlhist`:
    /// `SELECT fields FROM start JOIN end ON keys [WHERE condition]`.
    ///
    /// ```
    /// use tracedat::{Synthetic, Trace};
    ///
    /// let trace = Trace::open("testdata/synthetic-global.dat")?;
    /// let sql = "SELECT start.pid, (end.TIMESTAMP - start.TIMESTAMP) AS delta
    ///            FROM sched_waking AS start JOIN sched_switch AS end ON start.pid = end.next_pid";
    /// let wakeup = Synthetic::from_sql(&trace, "latency", sql)?;
    /// assert_eq!(wakeup.scan(&trace).events().count(), 143);
    /// # Ok::<(), tracedat::Error>(())
    /// ```
    pub fn from_sql(trace: &'t Trace, name: &str, sql: &str) -> Result<Synthetic<'t>> {
        let tokens = &mut Tokens::new(sql, 0)?;
        tokens.expect(&["SELECT"])?;
        let mut selected = vec![selection(tokens)?];
        while tokens.accept(&[","])? {
            selected.push(selection(tokens)?);
        }
        tokens.expect(&["FROM"])?;
        let (start, start_alias) = event(tokens, trace)?;
        tokens.expect(&["JOIN"]).map_err(|error| {
            error.context("a statement without `JOIN` makes a histogram, not an event")
        })?;
        let (end, end_alias) = event(tokens, trace)?;
        let mut query = Query {
            sql,
            join: Join::new(trace, name, start, end),
            aliases: [start_alias, end_alias],
        };
        tokens.expect(&["ON"])?;
        query.read_key(tokens)?;
        while tokens.accept(&["&&", "AND", ","])? {
            query.read_key(tokens)?;
        }
        for item in &selected {
            query.select(item)?;
        }
        let clauses = tokens.where_clauses()?;
        tokens.expect_end("`WHERE`, `&&`")?;
        for (span, condition) in clauses {
            query = query.restrict(span, condition)?;
        }
        query
            .join
            .build()
            .map_err(|error| point_at_query(error, sql))
    }
}

/// A clause is compiled from a copy of the query with all else blanked, so its places are the same.
fn point_at_query(error: Error, sql: &str) -> Error {
    match error.span() {
        Some(span) => error.pointing(sql, span),
        None => error,
    }
}

fn selection(tokens: &mut Tokens<'_>) -> Result<Selected> {
    if let Some((first, kind)) = tokens.cast()? {
        let conversion = match kind.text.split('=').next().unwrap_or_default() {
            "hex" => Some("0x%llx"),
            "sym" => Some("%ps"),
            "sym-offset" => Some("%pS"),
            // These shape the rows of a histogram, and sqlhist passes over them in a join.
            "comm" | "execname" | "syscall" | "log" | "log2" | "buckets" | "usecs"
            | "stacktrace" | "counter" | "_counter_" => None,
            _ => {
                return Err(
                    invalid("this is no type of sqlhist's, such as `hex` or `sym`")
                        .pointing(tokens.text, kind.span),
                );
            }
        };
        return Ok(Selected {
            first,
            second: None,
            name: tokens.alias()?,
            conversion,
        });
    }
    let is_bracketed = tokens.accept(&["("])?;
    let mut first = tokens.sql_field()?;
    let operator = if tokens.next == Token::Mark("+") {
        Operator::Add
    } else {
        Operator::Subtract
    };
    let mut second = if tokens.accept(&["+", "-"])? {
        Some((operator, tokens.sql_field()?))
    } else {
        None
    };
    if is_bracketed {
        tokens.expect(&[")"])?;
    }
    let mut name = tokens.alias()?;
    // `TIMESTAMP_DELTA` is short for the end's time less the start's.
    if let Some(unit @ ("" | "_USECS")) = first
        .text
        .to_ascii_uppercase()
        .strip_prefix("TIMESTAMP_DELTA")
    {
        let time = |side| Word {
            text: format!("{side}.TIMESTAMP{unit}"),
            span: first.span.clone(),
        };
        name = name.or(Some(Word {
            text: "delta".into(),
            span: first.span.clone(),
        }));
        second = Some((Operator::Subtract, time(START)));
        first = time(END);
    }
    Ok(Selected {
        first,
        second,
        name,
        conversion: None,
    })
}

fn event<'t>(tokens: &mut Tokens<'_>, trace: &'t Trace) -> Result<(&'t Format, Option<Word>)> {
    let name = tokens.word("an event")?;
    let format = trace
        .format(&name.text.replacen('.', "/", 1))
        .map_err(|error| error.pointing(tokens.text, name.span))?;
    Ok((format, tokens.alias()?))
}

impl<'t> Query<'_, 't> {
    /// The side that a field belongs to, and its bare name. No name starts with a digit, so one can
    /// stand for a side.
    fn locate<'w>(&self, word: &'w Word) -> Result<(usize, &'w str)> {
        let formats = [START, END].map(|side| self.join.sides[side].format);
        // A field's own name may have dots, as `context.procname` does.
        let is_field = |name: &str| {
            formats
                .iter()
                .any(|format| format.find_field(name).is_some())
        };
        let splits = word
            .text
            .match_indices('.')
            .map(|(at, _)| (&word.text[..at], &word.text[at + 1..]));
        let mut splits = [("", &word.text[..])].into_iter().chain(splits);
        let (qualifier, name) = splits
            .find(|(_, name)| is_field(name))
            .or(word.text.rsplit_once('.'))
            .unwrap_or(("", &word.text));
        let by_alias = |side: usize| {
            self.aliases[side]
                .as_ref()
                .is_some_and(|alias| alias.text == qualifier)
                || qualifier == side.to_string()
        };
        let by_event = |side: usize| match qualifier {
            "" => formats[side].find_field(name).is_some(),
            _ => {
                qualifier == formats[side].name()
                    || qualifier.replacen('.', "/", 1) == formats[side].to_string()
            }
        };
        // An alias hides an event of the same name.
        let mut fits = [START, END].map(by_alias);
        if fits == [false, false] {
            fits = [START, END].map(by_event);
        }
        let error = match fits {
            [true, false] => return Ok((START, name)),
            [false, true] => return Ok((END, name)),
            [true, true] => Error::new(
                ErrorKind::Ambiguous,
                "this could mean either event; name them with `AS`, and say which",
            ),
            [false, false] => self.not_found(qualifier, name),
        };
        Err(self.pointing(word)(error))
    }

    /// The error for a field that belongs to neither side.
    fn not_found(&self, qualifier: &str, name: &str) -> Error {
        let formats = [START, END].map(|side| self.join.sides[side].format);
        let message = if qualifier.is_empty() {
            let fields = formats.iter().flat_map(|format| {
                format
                    .fields()
                    .iter()
                    .chain(format.common_fields())
                    .map(|field| field.name().to_owned())
            });
            let hint = suggestion(name, fields);
            format!("neither event has a field `{name}`{hint}")
        } else {
            let aliases = self
                .aliases
                .iter()
                .flatten()
                .map(|alias| alias.text.clone());
            let events = formats.map(|format| format.name().to_owned());
            let hint = suggestion(qualifier, aliases.chain(events));
            format!("neither event is called `{qualifier}`{hint}")
        };
        Error::new(ErrorKind::NotFound, message)
    }

    fn pointing(&self, word: &Word) -> impl Fn(Error) -> Error {
        |error| error.pointing(self.sql, word.span.clone())
    }

    fn operand(&self, word: &Word) -> Result<Operand<'t>> {
        let (side, name) = self.locate(word)?;
        self.join.operand(side, name).map_err(self.pointing(word))
    }

    fn read_key(&mut self, tokens: &mut Tokens<'_>) -> Result<()> {
        let left = tokens.word("a field")?;
        tokens.expect(&["=", "=="])?;
        let right = tokens.word("a field")?;
        let mut operands = [self.operand(&left)?, self.operand(&right)?];
        operands.sort_by_key(|operand| operand.side);
        let added = match operands.map(|operand| (operand.side, operand.source)) {
            [(START, Source::Field(start)), (END, Source::Field(end))] => {
                self.join.add_key([start, end])
            }
            [(START, Source::Cpu), (END, Source::Cpu)] => {
                self.join.add_cpu_key();
                Ok(())
            }
            _ => Err(invalid(
                "a key compares a field of the start event with one of the end event, or their `common_cpu`",
            )),
        };
        added.map_err(|error| error.pointing(self.sql, left.span.start..right.span.end))
    }

    fn select(&mut self, selected: &Selected) -> Result<()> {
        let second = match &selected.second {
            Some((operator, word)) => Some((*operator, self.operand(word)?)),
            None => None,
        };
        let first = self.operand(&selected.first)?;
        let name = selected.name.as_ref();
        let added = self
            .join
            .add_column(name.map(|name| name.text.as_str()), first, second);
        added.map_err(self.pointing(name.unwrap_or(&selected.first)))?;
        self.join.print_last_column(selected.conversion);
        Ok(())
    }

    /// Gives a clause to the side that it is about, or to the new fields.
    fn restrict(mut self, span: Range<usize>, mut condition: Condition) -> Result<Self> {
        let mut text = " ".repeat(span.start) + &self.sql[span];
        let mut first_owner = None;
        for word in condition.fields_mut() {
            let (owner, name) = match self.locate(word) {
                Ok((side, name)) => (Owner::Side(side), name.to_owned()),
                Err(_) if self.join.has_column(&word.text) => (Owner::NewEvent, word.text.clone()),
                Err(error) => return Err(error),
            };
            if *first_owner.get_or_insert(owner) != owner {
                return Err(self.pointing(word)(invalid(
                    "conditions on different events can only be joined by the outermost `&&`",
                )));
            }
            let padding = " ".repeat(word.span.len() - name.len());
            text.replace_range(word.span.clone(), &(padding + &name));
        }
        match first_owner {
            Some(Owner::Side(side)) => self
                .join
                .add_filter(side, &text)
                .map_err(|error| point_at_query(error, self.sql))?,
            _ => self.join = self.join.filter_result(&text),
        }
        Ok(self)
    }
}
