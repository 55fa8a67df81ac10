//! The SQL of `trace-cmd sqlhist`.

use super::{END, Join, Operand, Operator, START, Source, Synthetic};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::strings::suggestion;
use crate::filter::{Condition, Token, Tokens, Word};
use crate::format::Format;
use crate::trace::Trace;

/// One item of the `SELECT` list.
struct Selected {
    first: Word,
    second: Option<(Operator, Word)>,
    name: Option<Word>,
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
            error.advise("a statement without one makes a histogram, not an event")
        })?;
        let (end, end_alias) = event(tokens, trace)?;
        let mut query = Query {
            sql,
            join: Join::new(trace, name, start, end),
            aliases: [start_alias, end_alias],
        };
        tokens.expect(&["ON"])?;
        query.read_key(tokens)?;
        while tokens.accept(&["&&", "AND"])? {
            query.read_key(tokens)?;
        }
        for item in &selected {
            query.select(item)?;
        }
        let conditions = if tokens.accept(&["WHERE"])? {
            Condition::read(tokens)?.conjuncts()
        } else {
            Vec::new()
        };
        tokens.expect_end("`WHERE`, `&&`")?;
        let mut on_result = Vec::new();
        for condition in conditions {
            if let Some(condition) = query.restrict(condition)? {
                on_result.push(condition);
            }
        }
        query.join.build_with(on_result, sql)
    }
}

fn selection(tokens: &mut Tokens<'_>) -> Result<Selected> {
    let is_bracketed = tokens.accept(&["("])?;
    if matches!(&tokens.next, Token::Name(name) if name.eq_ignore_ascii_case("from")) {
        return Err(tokens.unexpected("a field"));
    }
    let mut first = tokens.word("a field")?;
    let operator = if tokens.next == Token::Mark("+") {
        Operator::Add
    } else {
        Operator::Subtract
    };
    let mut second = if tokens.accept(&["+", "-"])? {
        Some((operator, tokens.word("a field")?))
    } else {
        None
    };
    if is_bracketed {
        tokens.expect(&[")"])?;
    }
    let mut name = alias(tokens)?;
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
    })
}

fn event<'t>(tokens: &mut Tokens<'_>, trace: &'t Trace) -> Result<(&'t Format, Option<Word>)> {
    let name = tokens.word("an event")?;
    let format = trace
        .format(&name.text.replacen('.', "/", 1))
        .map_err(|error| error.pointing(tokens.text, name.span))?;
    Ok((format, alias(tokens)?))
}

/// Reads `AS name`, if that comes next.
fn alias(tokens: &mut Tokens<'_>) -> Result<Option<Word>> {
    if tokens.accept(&["AS"])? {
        Ok(Some(tokens.word("a name")?))
    } else {
        Ok(None)
    }
}

impl<'t> Query<'_, 't> {
    /// The side that a field belongs to, and its bare name. No name starts with a digit, so one can
    /// stand for a side.
    fn locate<'w>(&self, word: &'w Word) -> Result<(usize, &'w str)> {
        let formats = [START, END].map(|side| self.join.sides[side].format);
        let (qualifier, name) = word.text.rsplit_once('.').unwrap_or(("", &word.text));
        let by_alias = |side: usize| {
            self.aliases[side]
                .as_ref()
                .is_some_and(|alias| alias.text == qualifier)
                || qualifier == side.to_string()
        };
        let by_event = |side: usize| match qualifier {
            "" => formats[side].find(name).is_some(),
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
            let fields = formats
                .iter()
                .flat_map(|format| format.description.field_names());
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
            _ => Err(Error::invalid(
                "a key compares a field of the start event with one of the end event",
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
        added.map_err(self.pointing(name.unwrap_or(&selected.first)))
    }

    /// Gives a condition to the side that it is about, or returns it if it is about the new fields.
    fn restrict(&mut self, mut condition: Condition) -> Result<Option<Condition>> {
        let mut first_owner = None;
        for word in condition.fields_mut() {
            let (owner, name) = match self.locate(word) {
                Ok((side, name)) => (Owner::Side(side), name.to_owned()),
                Err(_) if self.join.has_column(&word.text) => (Owner::NewEvent, word.text.clone()),
                Err(error) => return Err(error),
            };
            if *first_owner.get_or_insert(owner) != owner {
                return Err(self.pointing(word)(Error::invalid(
                    "conditions on different events can only be joined by the outermost `&&`",
                )));
            }
            word.text = name;
        }
        let Some(Owner::Side(side)) = first_owner else {
            return Ok(Some(condition));
        };
        self.join.add_filter(side, condition, self.sql)?;
        Ok(None)
    }
}
