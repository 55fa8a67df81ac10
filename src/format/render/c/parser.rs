//! A recursive-descent parser. The depth of its own calls and of the tree it builds are both
//! limited.

use super::lexer::{Token, tokenize};
use super::syntax::{Expr, Op, Statement, Type};
use crate::base::abi::Abi;
use crate::format::description::ctype::{IntType, QUALIFIERS};

/// The longest real print fmts have some 20 KB.
const LONGEST_SOURCE: usize = 256 << 10;
const TYPEOF: [&str; 4] = ["typeof", "__typeof__", "__typeof", "typeof_unqual"];

type Parsed<T> = Result<T, String>;

/// Parses comma-separated expressions.
pub(crate) fn parse_arguments(source: &[u8], abi: Abi, max_depth: usize) -> Parsed<Vec<Expr<'_>>> {
    if source.len() > LONGEST_SOURCE {
        return Err(format!("it is longer than {LONGEST_SOURCE} bytes"));
    }
    let mut parser = Parser {
        tokens: tokenize(source, abi)?,
        at: 0,
        abi,
        depth: 0,
        deepest: 0,
        max_depth,
    };
    let mut arguments = vec![parser.expr()?];
    while parser.accept(",") && parser.peek(0).is_some() {
        arguments.push(parser.expr()?);
    }
    if parser.peek(0).is_some() {
        Err(parser.unexpected("`,`"))
    } else {
        Ok(arguments)
    }
}

struct Parser<'s> {
    tokens: Vec<Token<'s>>,
    at: usize,
    abi: Abi,
    depth: usize,
    /// The greatest depth in the operand that is being parsed. A chain such as `a + b + c` pushes
    /// it down further.
    deepest: usize,
    max_depth: usize,
}

impl<'s> Parser<'s> {
    fn peek(&self, ahead: usize) -> Option<&Token<'s>> {
        self.tokens.get(self.at + ahead)
    }

    fn is_at(&self, ahead: usize, text: &str) -> bool {
        matches!(self.peek(ahead), Some(Token::Mark(found) | Token::Name(found)) if *found == text)
    }

    fn accept(&mut self, text: &str) -> bool {
        let found = self.is_at(0, text);
        if found {
            self.at += 1;
        }
        found
    }

    fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.accept(text) {
            Ok(())
        } else {
            Err(self.unexpected(&format!("`{text}`")))
        }
    }

    fn name(&mut self) -> Parsed<&'s str> {
        let Some(&Token::Name(name)) = self.peek(0) else {
            return Err(self.unexpected("a name"));
        };
        self.at += 1;
        Ok(name)
    }

    fn unexpected(&self, wanted: &str) -> String {
        match self.peek(0) {
            None => format!("it ends where {wanted} should come"),
            Some(Token::Mark(found) | Token::Name(found)) => {
                format!("`{found}` stands where {wanted} should")
            }
            Some(_) => format!("a literal stands where {wanted} should"),
        }
    }

    /// Notes that the tree has become this deep, and fails if that is over the limit.
    fn reach(&mut self, depth: usize) -> Parsed<()> {
        self.deepest = self.deepest.max(depth);
        if depth > self.max_depth {
            return Err(format!(
                "it nests deeper than {} (Limits::max_expression_depth)",
                self.max_depth
            ));
        }
        Ok(())
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.depth += 1;
        let outer = std::mem::take(&mut self.deepest);
        self.reach(self.depth)?;
        let parsed = parse(self);
        self.depth -= 1;
        self.deepest = self.deepest.max(outer);
        parsed
    }

    fn expr(&mut self) -> Parsed<Expr<'s>> {
        self.nested(|parser| {
            let left = parser.binary(1)?;
            let Some(&Token::Mark(
                mark @ ("?" | "=" | "+=" | "-=" | "*=" | "/=" | "|=" | "&=" | "^=" | "<<=" | ">>="),
            )) = parser.peek(0)
            else {
                return Ok(left);
            };
            parser.at += 1;
            parser.reach(parser.deepest + 1)?;
            if mark != "?" {
                let op = Op::spelled(&mark[..mark.len() - 1]).map(|(op, _)| op);
                return Ok(Expr::Assign(op, Box::new(left), Box::new(parser.expr()?)));
            }
            let middle = if parser.is_at(0, ":") {
                None
            } else {
                Some(Box::new(parser.expr()?))
            };
            parser.expect(":")?;
            Ok(Expr::Choice(
                Box::new(left),
                middle,
                Box::new(parser.expr()?),
            ))
        })
    }

    fn binary(&mut self, least_precedence: u8) -> Parsed<Expr<'s>> {
        let mut left = self.unary()?;
        while let Some(Token::Mark(mark)) = self.peek(0)
            && let Some((op, precedence)) =
                Op::spelled(mark).filter(|&(_, precedence)| precedence >= least_precedence)
        {
            self.at += 1;
            self.reach(self.deepest + 1)?;
            left = Expr::Binary(
                op,
                Box::new(left),
                Box::new(self.nested(|parser| parser.binary(precedence + 1))?),
            );
        }
        Ok(left)
    }

    fn unary(&mut self) -> Parsed<Expr<'s>> {
        if let Some(&Token::Mark(mark @ ("+" | "-" | "!" | "~" | "*" | "&"))) = self.peek(0) {
            self.at += 1;
            return Ok(Expr::Unary(mark, Box::new(self.nested(Self::unary)?)));
        }
        if self.accept("sizeof") {
            if self.is_at(0, "(") && self.starts_type(1) {
                return Ok(Expr::SizeOf(self.parenthesized(Self::type_name)?));
            }
            let operand = self.nested(Self::unary)?;
            return Ok(Expr::SizeOf(Type {
                words: Vec::new(),
                type_of: Some(Box::new(operand)),
                pointers: 0,
            }));
        }
        if self.is_at(0, "(") && self.starts_cast() {
            let target = self.parenthesized(Self::type_name)?;
            if self.is_at(0, "{") && self.is_at(1, ".") {
                self.at += 2;
                let member = self.name()?;
                self.expect("=")?;
                let value = self.expr()?;
                self.expect("}")?;
                return Ok(Expr::Wrapped(member, Box::new(value)));
            }
            return Ok(Expr::Cast(target, Box::new(self.nested(Self::unary)?)));
        }
        self.postfix()
    }

    /// A value with any `->member`, `.member` and `[index]` after it.
    fn postfix(&mut self) -> Parsed<Expr<'s>> {
        let mut expr = self.primary()?;
        loop {
            expr = if self.accept("->") || self.accept(".") {
                Expr::Member(Box::new(expr), self.name()?)
            } else if self.accept("[") {
                let index = self.expr()?;
                self.expect("]")?;
                Expr::Index(Box::new(expr), Box::new(index))
            } else {
                return Ok(expr);
            };
            self.reach(self.deepest + 1)?;
        }
    }

    fn parenthesized<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.expect("(")?;
        let inner = parse(self)?;
        self.expect(")")?;
        Ok(inner)
    }

    /// What stands in parentheses: a statement expression, or expressions separated by commas.
    fn group(&mut self) -> Parsed<Expr<'s>> {
        if self.is_at(0, "{") {
            return Ok(Expr::Block(self.body()?));
        }
        let first = self.expr()?;
        if !self.is_at(0, ",") {
            return Ok(first);
        }
        let mut parts = vec![Statement::Expr(first)];
        while self.accept(",") {
            parts.push(Statement::Expr(self.expr()?));
        }
        Ok(Expr::Block(parts))
    }

    fn primary(&mut self) -> Parsed<Expr<'s>> {
        if self.is_at(0, "(") {
            return self.parenthesized(Self::group);
        }
        if self.accept("{") {
            return self.list("}").map(Expr::List);
        }
        let expr = match self.peek(0) {
            Some(&Token::Number(value, int)) => Expr::Number(value, int),
            Some(Token::Text(text)) => Expr::Text(text.clone()),
            Some(&Token::Name(name)) if self.is_at(1, "(") => {
                self.at += 2;
                return Ok(Expr::Call(name, self.list(")")?));
            }
            Some(&Token::Name(name)) => Expr::Name(name),
            _ => return Err(self.unexpected("a value")),
        };
        self.at += 1;
        Ok(expr)
    }

    fn list(&mut self, close: &str) -> Parsed<Vec<Expr<'s>>> {
        let mut items = Vec::new();
        while !self.accept(close) {
            // A lone name may be a field that is called like a type.
            let is_type = self.starts_type(0) && !self.is_at(1, ",") && !self.is_at(1, close);
            items.push(if is_type {
                self.type_name().map(|_| Expr::Type)?
            } else {
                self.expr()?
            });
            if !self.is_at(0, close) {
                self.expect(",")?;
            }
        }
        Ok(items)
    }

    fn starts_type(&self, ahead: usize) -> bool {
        let Some(&Token::Name(name)) = self.peek(ahead) else {
            return false;
        };
        matches!(
            name,
            "void" | "struct" | "union" | "enum" | "__auto_type" | "auto"
        ) || QUALIFIERS.contains(&name)
            || TYPEOF.contains(&name)
            || name.ends_with("_t")
            || IntType::named(&[name], self.abi).is_some()
    }

    /// The file has no list of typedefs, so an unknown name counts as one where only a cast makes
    /// sense.
    fn starts_cast(&self) -> bool {
        let operand_follows = match self.peek(3) {
            Some(Token::Mark(mark)) => matches!(*mark, "(" | "~" | "!"),
            other => other.is_some(),
        };
        let is_name = matches!(self.peek(1), Some(Token::Name(_)));
        self.starts_type(1)
            || is_name
                && (self.is_at(2, ")") && operand_follows
                    || self.is_at(2, "*") && self.is_at(3, ")"))
    }

    fn type_name(&mut self) -> Parsed<Type<'s>> {
        let mut parsed = Type {
            words: Vec::new(),
            type_of: None,
            pointers: 0,
        };
        loop {
            let has_base = !parsed.words.is_empty() || parsed.type_of.is_some();
            match self.peek(0) {
                Some(Token::Mark("*")) => parsed.pointers += 1,
                Some(Token::Name(name)) if QUALIFIERS.contains(name) => {}
                Some(Token::Name("__attribute__")) => {
                    self.at += 1;
                    self.skip_balanced("(", ")")?;
                    continue;
                }
                Some(Token::Name(name)) if TYPEOF.contains(name) && !has_base => {
                    self.at += 1;
                    if self.starts_type(1) {
                        parsed = self.nested(|parser| parser.parenthesized(Self::type_name))?;
                    } else {
                        parsed.type_of = Some(Box::new(self.parenthesized(Self::expr)?));
                    }
                    continue;
                }
                Some(&Token::Name(tag @ ("struct" | "union" | "enum"))) if !has_base => {
                    self.at += 1;
                    parsed.words.push(tag);
                    if self.is_at(0, "{") {
                        self.skip_balanced("{", "}")?
                    } else {
                        parsed.words.push(self.name()?)
                    }
                    continue;
                }
                Some(&Token::Name(
                    name @ ("signed" | "unsigned" | "char" | "short" | "int" | "long"),
                )) => parsed.words.push(name),
                Some(&Token::Name(name)) if !has_base => parsed.words.push(name),
                _ => return Ok(parsed),
            }
            self.at += 1;
        }
    }

    fn skip_balanced(&mut self, open: &str, close: &str) -> Parsed<()> {
        self.expect(open)?;
        let mut depth = 1;
        while depth > 0 {
            if self.peek(0).is_none() {
                return Err(self.unexpected(&format!("`{close}`")));
            }
            if self.is_at(0, open) {
                depth += 1;
            } else if self.is_at(0, close) {
                depth -= 1;
            }
            self.at += 1;
        }
        Ok(())
    }

    /// A braced list of statements, or a single one.
    fn body(&mut self) -> Parsed<Vec<Statement<'s>>> {
        self.nested(|parser| {
            let mut statements = Vec::new();
            if !parser.accept("{") {
                parser.statement(&mut statements)?;
                return Ok(statements);
            }
            while !parser.accept("}") {
                parser.statement(&mut statements)?;
            }
            Ok(statements)
        })
    }

    fn statement(&mut self, statements: &mut Vec<Statement<'s>>) -> Parsed<()> {
        if self.is_at(0, "{") {
            statements.push(Statement::Group(self.body()?));
        } else if self.accept("if") {
            let condition = self.parenthesized(Self::expr)?;
            let then = self.body()?;
            let otherwise = if self.accept("else") {
                self.body()?
            } else {
                Vec::new()
            };
            statements.push(Statement::If(condition, then, otherwise));
        } else if self.accept("switch") {
            statements.push(Statement::Switch(
                self.parenthesized(Self::expr)?,
                self.body()?,
            ));
        } else if self.accept("default") {
            statements.push(Statement::Case(None));
            self.expect(":")?;
        } else if self.accept("case") {
            statements.push(Statement::Case(Some(self.expr()?)));
            self.expect(":")?;
        } else {
            self.simple_statement(statements)?;
            self.expect(";")?;
        }
        Ok(())
    }

    fn simple_statement(&mut self, statements: &mut Vec<Statement<'s>>) -> Parsed<()> {
        if self.accept("break") {
            statements.push(Statement::Break);
        } else if self.accept("do") {
            // The idiom that makes one statement of several. Real loops are not supported.
            statements.push(Statement::Group(self.body()?));
            self.expect("while")?;
            let Expr::Number(0, _) = self.parenthesized(Self::expr)? else {
                return Err("it has a loop".into());
            };
        } else if self.accept("_Static_assert") {
            self.skip_balanced("(", ")")?;
        } else if self.accept("extern") || self.is_at(0, "__attribute__") {
            while self.peek(0).is_some() && !self.is_at(0, ";") {
                self.at += 1;
            }
        } else if self.starts_type(0)
            || matches!(
                (self.peek(0), self.peek(1)),
                (Some(Token::Name(_)), Some(Token::Name(_)))
            )
        {
            self.declaration(statements)?;
        } else if !self.is_at(0, ";") {
            statements.push(Statement::Expr(self.expr()?));
        }
        Ok(())
    }

    fn declaration(&mut self, statements: &mut Vec<Statement<'s>>) -> Parsed<()> {
        const MOST_NAMES: usize = 8;
        let mut declared = self.type_name()?;
        for _ in 0..MOST_NAMES {
            let name = self.name()?;
            let mut own = declared.clone();
            if self.is_at(0, "[") {
                self.skip_balanced("[", "]")?;
                own.pointers += 1;
            }
            let value = if self.accept("=") {
                Some(self.expr()?)
            } else {
                None
            };
            statements.push(Statement::Declare(own, name, value));
            if !self.accept(",") {
                break;
            }
            // Copies of a `typeof` could nest, and multiply. The first name has that type already.
            declared.type_of = declared.type_of.map(|_| Box::new(Expr::Name(name)));
            declared.pointers = 0;
            while self.accept("*") {
                declared.pointers += 1;
            }
        }
        Ok(())
    }
}
