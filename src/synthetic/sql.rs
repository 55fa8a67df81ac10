//! The SQL of `trace-cmd sqlhist`.

use super::{END, Join, Operand, START, Source, Synthetic};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::strings::suggestion;
use crate::filter::{Condition, Token, Tokens, Word};
use crate::format::Format;
use crate::trace::Trace;

struct Selected {
    first: Word,
    /// With whether it is added.
    second: Option<(bool, Word)>,
    name: Option<Word>,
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
        selected
            .iter()
            .try_for_each(|selected| query.select(selected))?;
        let conditions = if tokens.accept(&["WHERE"])? {
            Condition::read(tokens)?.conjuncts()
        } else {
            Vec::new()
        };
        tokens.expect_end("`WHERE`, `&&`")?;
        let on_result = conditions
            .into_iter()
            .filter_map(|condition| query.restrict(condition).transpose());
        let on_result = on_result.collect::<Result<_>>()?;
        query.join.build_with(on_result, sql)
    }
}

fn selection(tokens: &mut Tokens<'_>) -> Result<Selected> {
    let is_bracketed = tokens.accept(&["("])?;
    if matches!(&tokens.next, Token::Name(name) if name.eq_ignore_ascii_case("from")) {
        return Err(tokens.unexpected("a field"));
    }
    let mut first = tokens.word("a field")?;
    let adds = tokens.next == Token::Mark("+");
    let mut second = if tokens.accept(&["+", "-"])? {
        Some((adds, tokens.word("a field")?))
    } else {
        None
    };
    if is_bracketed {
        tokens.expect(&[")"])?;
    }
    let mut name = if tokens.accept(&["AS"])? {
        Some(tokens.word("a name")?)
    } else {
        None
    };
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
        (first, second) = (time(END), Some((false, time(START))));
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
    Ok((
        format,
        if tokens.accept(&["AS"])? {
            Some(tokens.word("a name")?)
        } else {
            None
        },
    ))
}

impl<'t> Query<'_, 't> {
    /// The side that a field belongs to, and its bare name. No name starts with a digit, so one can stand for a side.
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
        let error = match ([START, END].map(by_alias), [START, END].map(by_event)) {
            ([true, false], _) | ([false, false], [true, false]) => return Ok((START, name)),
            ([false, true], _) | ([false, false], [false, true]) => return Ok((END, name)),
            ([true, true], _) | (_, [true, true]) => Error::new(
                ErrorKind::Ambiguous,
                "this could mean either event; name them with `AS`, and say which",
            ),
            _ if qualifier.is_empty() => {
                let hint = suggestion(
                    name,
                    formats
                        .iter()
                        .flat_map(|format| format.description.field_names()),
                );
                Error::new(
                    ErrorKind::NotFound,
                    format!("neither event has a field `{name}`{hint}"),
                )
            }
            _ => {
                let names = self
                    .aliases
                    .iter()
                    .flatten()
                    .map(|alias| alias.text.clone())
                    .chain(formats.map(|format| format.name().into()));
                Error::new(
                    ErrorKind::NotFound,
                    format!(
                        "neither event is called `{qualifier}`{}",
                        suggestion(qualifier, names)
                    ),
                )
            }
        };
        Err(self.pointing(word)(error))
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
        let added = match (self.operand(&left)?, self.operand(&right)?) {
            ((START, Source::Field(start)), (END, Source::Field(end)))
            | ((END, Source::Field(end)), (START, Source::Field(start))) => {
                self.join.add_key([start, end])
            }
            _ => Err(Error::invalid(
                "a key compares a field of the start event with one of the end event",
            )),
        };
        added.map_err(|error| error.pointing(self.sql, left.span.start..right.span.end))
    }

    fn select(
        &mut self,
        Selected {
            first,
            second,
            name,
        }: &Selected,
    ) -> Result<()> {
        let second = second
            .as_ref()
            .map(|(adds, word)| self.operand(word).map(|operand| (*adds, operand)))
            .transpose()?;
        let added = self.join.add_column(
            name.as_ref().map(|name| &name.text[..]),
            self.operand(first)?,
            second,
        );
        added.map_err(self.pointing(name.as_ref().unwrap_or(first)))
    }

    /// Gives a condition to the side that it is about, or returns it if it is about the new fields.
    fn restrict(&mut self, mut condition: Condition) -> Result<Option<Condition>> {
        let mut owner = None;
        for word in condition.fields_mut() {
            let (side, name) = match self.locate(word) {
                Ok((side, name)) => (Some(side), name.to_owned()),
                Err(_) if self.join.has_column(&word.text) => (None, word.text.clone()),
                Err(error) => return Err(error),
            };
            if *owner.get_or_insert(side) != side {
                return Err(self.pointing(word)(Error::invalid(
                    "conditions on different events can only be joined by the outermost `&&`",
                )));
            }
            word.text = name;
        }
        match owner.flatten() {
            Some(side) => self
                .join
                .add_filter(side, condition, self.sql)
                .map(|()| None),
            None => Ok(Some(condition)),
        }
    }
}
