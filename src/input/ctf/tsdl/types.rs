//! The types of TSDL, and the names that they are given.

use std::collections::HashMap;

use super::attributes::Attributes;
use super::lexer::{Token, Tokens};
use crate::base::error::{Error, Result};
use crate::base::limits::Limits;
use crate::input::ctf::classes::{
    Choice, FieldClass, Kind, Length, Location, Number, Scope, Type, check_depth, checked_bits,
    not_read,
};

/// As in `unsigned long long int`.
const MOST_WORDS_IN_A_NAME: usize = 6;

const SCOPES: [(&str, Scope); 6] = [
    ("trace.packet.header.", Scope::PacketHeader),
    ("stream.packet.context.", Scope::PacketContext),
    ("stream.event.header.", Scope::EventHeader),
    ("stream.event.context.", Scope::CommonContext),
    ("event.context.", Scope::SpecificContext),
    ("event.fields.", Scope::Payload),
];

pub(super) struct Parser<'t> {
    pub(super) tokens: Tokens<'t>,
    pub(super) environment: HashMap<String, String>,
    limits: &'t Limits,
    /// The named types of each pair of braces that is open. A structure's name starts with `struct`.
    names: Vec<HashMap<String, Type>>,
    depth: usize,
}

impl<'t> Parser<'t> {
    pub(super) fn new(text: &'t str, limits: &'t Limits) -> Parser<'t> {
        Parser {
            tokens: Tokens::before_start(text),
            environment: HashMap::new(),
            limits,
            names: vec![HashMap::new()],
            depth: 0,
        }
    }

    /// Braces with attributes, and perhaps with definitions of types that hold only there.
    pub(super) fn attributes(&mut self) -> Result<Attributes> {
        let mut attributes = Attributes::default();
        self.statements_in_braces(|parser| {
            if matches!(
                parser.tokens.next,
                Token::Name("struct" | "variant" | "enum")
            ) {
                return parser.specifier().map(drop);
            }
            let key = parser.tokens.path()?;
            if parser.tokens.accept(":=")? {
                attributes.types.push((key, parser.specifier()?));
            } else {
                parser.tokens.expect("=")?;
                attributes.values.push((key, parser.tokens.value()?));
            }
            Ok(())
        })?;
        Ok(attributes)
    }

    /// `statement` reads each one that defines no name for a type.
    fn statements_in_braces(
        &mut self,
        mut statement: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.tokens.expect("{")?;
        self.names.push(HashMap::new());
        while !self.tokens.accept("}")? {
            if !self.definition()? {
                statement(self)?;
            }
            self.tokens.expect(";")?;
        }
        self.names.pop();
        Ok(())
    }

    /// Reads a `typealias` or a `typedef`, if one comes next.
    pub(super) fn definition(&mut self) -> Result<bool> {
        if self.tokens.accept("typedef")? {
            for (name, class) in self.declaration()? {
                self.define(name, class);
            }
        } else if self.tokens.accept("typealias")? {
            let class = self.specifier()?;
            let class = self.with_lengths(class)?;
            self.tokens.expect(":=")?;
            let mut words = Vec::new();
            while let Token::Name(word) | Token::Mark(word @ "*") = self.tokens.next {
                words.extend((word != "const").then_some(word));
                self.tokens.advance()?;
            }
            self.define(words.join(" "), class);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn define(&mut self, name: String, class: Type) {
        if let Some(innermost) = self.names.last_mut() {
            innermost.insert(name, class);
        }
    }

    fn find(&self, name: &str) -> Option<Type> {
        self.names
            .iter()
            .rev()
            .find_map(|names| names.get(name))
            .cloned()
    }

    /// A type, and any names that are declared to have it.
    fn declaration(&mut self) -> Result<Vec<(String, Type)>> {
        let class = self.specifier()?;
        let mut declared = Vec::new();
        while let Some(name) = self.tokens.optional_name()? {
            declared.push((name.to_owned(), self.with_lengths(class.clone())?));
            if self.tokens.next == Token::Mark(":") {
                return Err(not_read("a bit field in C's notation"));
            }
            if !self.tokens.accept(",")? {
                break;
            }
        }
        Ok(declared)
    }

    /// Makes arrays of `element`, if brackets come next.
    fn with_lengths(&mut self, element: Type) -> Result<Type> {
        let mut lengths = Vec::new();
        while self.tokens.accept("[")? {
            lengths.push(self.length()?);
            self.tokens.expect("]")?;
        }
        let mut class = element;
        for length in lengths.into_iter().rev() {
            let is_text = class.alignment == 8
                && matches!(
                    class.kind,
                    Kind::Number(Number {
                        bits: 8,
                        is_character: true,
                        ..
                    })
                );
            class = if is_text {
                self.class(Kind::Text(length), 8)?
            } else {
                self.class(Kind::Array(class, length), 1)?
            };
        }
        Ok(class)
    }

    fn length(&mut self) -> Result<Length> {
        let is_path = matches!(self.tokens.next, Token::Name(_));
        let text = self.tokens.value()?;
        let number = match text.strip_prefix("env.") {
            Some(key) => self
                .environment
                .get(key)
                .and_then(|value| value.parse().ok()),
            None if is_path => return Ok(Length::InField(location(&text))),
            None => text.parse().ok(),
        };
        number
            .map(Length::Fixed)
            .ok_or_else(|| Error::damaged(format!("`{text:.40}` is no length")))
    }

    fn class(&self, kind: Kind, alignment: u64) -> Result<Type> {
        FieldClass::new(kind, alignment, self.limits)
    }

    pub(super) fn specifier(&mut self) -> Result<Type> {
        self.depth += 1;
        check_depth(self.depth, self.limits)?;
        self.tokens.accept("const")?;
        let class = match self.tokens.next {
            Token::Name("integer" | "floating_point") => self.number(),
            Token::Name("string") => self.string(),
            Token::Name(keyword @ ("struct" | "variant" | "enum")) => self.compound(keyword),
            _ => self.alias(),
        };
        self.depth -= 1;
        class
    }

    /// A type's name may have several words, and a field's name follows, so the longest one counts.
    fn alias(&mut self) -> Result<Type> {
        let mut ahead = self.tokens.clone();
        let mut words = Vec::new();
        let mut found = None;
        while let Token::Name(word) | Token::Mark(word @ "*") = ahead.next
            && words.len() < MOST_WORDS_IN_A_NAME
        {
            words.push(word);
            ahead.advance()?;
            if let Some(class) = self.find(&words.join(" ")) {
                found = Some((class, ahead.clone()));
            }
        }
        let (class, after) = found.ok_or_else(|| self.tokens.unexpected("a type"))?;
        self.tokens = after;
        Ok(class)
    }

    fn number(&mut self) -> Result<Type> {
        let is_float = self.tokens.name()? == "floating_point";
        let attributes = self.attributes()?;
        let bits = if is_float {
            match (
                attributes.required_number("exp_dig")?,
                attributes.required_number("mant_dig")?,
            ) {
                (8, 24) => 32,
                (11, 53) => 64,
                _ => {
                    return Err(not_read(
                        "a floating-point number that is neither a float nor a double",
                    ));
                }
            }
        } else {
            attributes.required_number("size")?
        };
        let clock = attributes
            .text("map")
            .and_then(|path| path.strip_prefix("clock.")?.strip_suffix(".value"));
        let number = Number {
            bits: checked_bits(bits, is_float)?,
            is_float,
            is_signed: attributes.flag("signed")?,
            is_big_endian: attributes.is_big_endian()?,
            is_hex: matches!(
                attributes.text("base"),
                Some("hexadecimal" | "hex" | "x" | "X" | "p" | "16")
            ),
            is_character: attributes
                .text("encoding")
                .is_some_and(|encoding| !encoding.eq_ignore_ascii_case("none")),
            clock: clock.map(str::to_owned),
            ..Number::default()
        };
        let usual_alignment = if bits % 8 == 0 { 8 } else { 1 };
        self.class(
            Kind::Number(number),
            attributes.number("align")?.unwrap_or(usual_alignment),
        )
    }

    fn string(&mut self) -> Result<Type> {
        self.tokens.advance()?;
        if self.tokens.next == Token::Mark("{") {
            self.attributes()?;
        }
        self.class(Kind::String, 8)
    }

    /// A structure, a variant or an enum: one that is defined here, or the name of an earlier one.
    fn compound(&mut self, keyword: &str) -> Result<Type> {
        self.tokens.advance()?;
        let name = self
            .tokens
            .optional_name()?
            .map(|name| format!("{keyword} {name}"));
        let mut selector = None;
        if keyword == "variant" && self.tokens.accept("<")? {
            selector = Some(location(&self.tokens.path()?));
            self.tokens.expect(">")?;
        }
        if let Some(name) = &name
            && !matches!(self.tokens.next, Token::Mark("{" | ":"))
        {
            let class = self
                .find(name)
                .ok_or_else(|| Error::damaged(format!("`{name:.60}` is not defined")))?;
            return match &class.kind {
                Kind::Variant { choices, .. } if selector.is_some() => self.class(
                    Kind::Variant {
                        selector,
                        choices: choices.clone(),
                    },
                    1,
                ),
                _ => Ok(class),
            };
        }
        let class = match keyword {
            "struct" => self.structure()?,
            "variant" => self.variant(selector)?,
            _ => self.enumeration()?,
        };
        if let Some(name) = name {
            self.define(name, class.clone());
        }
        Ok(class)
    }

    fn members(&mut self) -> Result<Vec<(String, Type)>> {
        let mut members = Vec::new();
        self.statements_in_braces(|parser| {
            members.extend(parser.declaration()?);
            Ok(())
        })?;
        Ok(members)
    }

    fn structure(&mut self) -> Result<Type> {
        let members = self.members()?;
        let mut alignment = 1;
        if self.tokens.accept("align")? {
            self.tokens.expect("(")?;
            alignment = self.tokens.integer()? as u64;
            self.tokens.expect(")")?;
        }
        self.class(Kind::Structure(members), alignment)
    }

    fn variant(&mut self, selector: Option<Location>) -> Result<Type> {
        let choices = self.members()?.into_iter().map(|(name, class)| Choice {
            name,
            ranges: None,
            class,
        });
        self.class(
            Kind::Variant {
                selector,
                choices: choices.collect(),
            },
            1,
        )
    }

    fn enumeration(&mut self) -> Result<Type> {
        let container = if self.tokens.accept(":")? {
            Some(self.specifier()?)
        } else {
            self.find("int")
        };
        let Some(FieldClass {
            kind:
                Kind::Number(
                    number @ Number {
                        is_float: false, ..
                    },
                ),
            alignment,
            ..
        }) = container.as_deref()
        else {
            return Err(Error::damaged("an enum has no integer type"));
        };
        self.tokens.expect("{")?;
        let mut labels = Vec::new();
        let mut next_value = 0;
        while self.tokens.next != Token::Mark("}") {
            let label = self.tokens.value()?;
            let first = if self.tokens.accept("=")? {
                self.tokens.integer()?
            } else {
                next_value
            };
            let last = if self.tokens.accept("...")? {
                self.tokens.integer()?
            } else {
                first
            };
            labels.push((label, first..=last));
            next_value = last + 1;
            if !self.tokens.accept(",")? {
                break;
            }
        }
        self.tokens.expect("}")?;
        self.class(
            Kind::Number(Number {
                labels: labels.into(),
                is_character: false,
                ..number.clone()
            }),
            *alignment,
        )
    }
}

fn location(text: &str) -> Location {
    let absolute = SCOPES
        .iter()
        .find_map(|&(start, scope)| Some((Some(scope), text.strip_prefix(start)?)));
    let (scope, path) = absolute.unwrap_or((None, text));
    Location {
        scope,
        levels_up: 0,
        path: path.split('.').map(str::to_owned).collect(),
    }
}
