//! Macro replacement, as section 6.10.3 of C99 describes it, with the white space that clang leaves.

use std::rc::Rc;

use super::directives::until_closing_bracket;
use super::lexer::{Kind, Token, tokens};

/// How deeply macros may be nested in each other's arguments. The expansion recurses on the calling thread's stack.
const NESTING: usize = 64;

pub struct Definition {
    /// `None` for an object-like macro.
    parameters: Option<Vec<Rc<[u8]>>>,
    /// The last parameter takes all remaining arguments.
    is_variadic: bool,
    body: Vec<Token>,
}

pub trait Definitions {
    fn get(&mut self, name: &Rc<[u8]>) -> Option<Rc<Definition>>;
}

impl Definition {
    /// Parses the text that follows `#define`.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut rest = tokens(text).into_iter().skip(1).peekable();
        let (mut parameters, mut is_variadic) = (None, false);
        if rest.next_if(|open| open.is("(") && !open.follows_space).is_some() {
            let list = until_closing_bracket(&mut rest)?;
            is_variadic = list.last().is_some_and(|last| last.is("."));
            let name = |parameter: &[Token]| match parameter.first()? {
                first if first.is(".") => Some(b"__VA_ARGS__"[..].into()),
                first => Some(first.text.clone()),
            };
            parameters = Some(list.split(|token| token.is(",")).filter_map(name).collect());
        }
        let mut body: Vec<_> = rest.collect();
        body.iter_mut().take(1).for_each(|first| first.follows_space = false);
        Some(Self { parameters, is_variadic, body })
    }

    pub fn has_parameters(&self) -> bool {
        self.parameters.is_some()
    }

    /// The tokens of its body, apart from its parameters.
    pub fn own_tokens(&self) -> impl Iterator<Item = &Token> {
        self.body.iter().filter(|token| self.parameter(token).is_none())
    }

    fn parameter(&self, token: &Token) -> Option<usize> {
        self.parameters.as_ref()?.iter().position(|name| *name == token.text)
    }
}

/// Gives `None` where the compiler would report an error, and once `steps` has run out.
pub fn expand(input: Vec<Token>, definitions: &mut dyn Definitions, steps: &mut usize) -> Option<Vec<Token>> {
    Expander { definitions, steps, active: Vec::new() }.expand(input, 0)
}

struct Expander<'a> {
    definitions: &'a mut dyn Definitions,
    steps: &'a mut usize,
    /// The macros whose replacements are being read.
    active: Vec<Rc<[u8]>>,
}

/// The tokens still to be read, in reverse order. `None` marks the end of a macro's replacement.
type Input = Vec<Option<Token>>;

impl Expander<'_> {
    fn expand(&mut self, input: Vec<Token>, nesting: usize) -> Option<Vec<Token>> {
        if nesting > NESTING {
            return None;
        }
        let mut input: Input = input.into_iter().rev().map(Some).collect();
        let (mut output, mut owes_space) = (Vec::new(), false);
        while let Some(mut token) = self.next(&mut input) {
            self.spend(1 + (token.text.len() + self.active.len()) / 16)?;
            token.follows_space |= std::mem::take(&mut owes_space);
            token.is_final |= self.active.contains(&token.text);
            let has_arguments = input.iter().rev().flatten().next().is_some_and(|next| next.is("("));
            let definition = (token.kind == Kind::Identifier && !token.is_final)
                .then(|| self.definitions.get(&token.text))
                .flatten();
            let Some(definition) = definition.filter(|found| has_arguments || !found.has_parameters()) else {
                output.push(token);
                continue;
            };
            let arguments = self.arguments(&definition, &mut input)?;
            let (mut replacement, ends_in_space) =
                self.substitute(&definition, &definition.body, &arguments, nesting)?;
            match replacement.first_mut() {
                Some(first) => first.follows_space = token.follows_space,
                None => owes_space = token.follows_space,
            }
            input.iter_mut().rev().flatten().take(1).for_each(|next| next.follows_space |= ends_in_space);
            self.active.push(token.text);
            input.push(None);
            input.extend(replacement.into_iter().rev().map(Some));
        }
        Some(output)
    }

    fn next(&mut self, input: &mut Input) -> Option<Token> {
        loop {
            match input.pop()? {
                Some(token) => return Some(token),
                None => self.active.pop(),
            };
        }
    }

    fn arguments(&mut self, definition: &Definition, input: &mut Input) -> Option<Vec<Vec<Token>>> {
        let Some(count) = definition.parameters.as_ref().map(Vec::len) else { return Some(Vec::new()) };
        let inside = until_closing_bracket(&mut std::iter::from_fn(|| self.next(input)).skip(1))?;
        self.spend(inside.len())?;
        let (mut arguments, mut depth) = (vec![Vec::new()], 0usize);
        for token in inside {
            depth = depth + usize::from(token.is("(")) - usize::from(token.is(")"));
            if token.is(",") && depth == 0 && !(definition.is_variadic && arguments.len() == count) {
                arguments.push(Vec::new());
            } else {
                arguments.last_mut()?.push(token);
            }
        }
        if definition.is_variadic && arguments.len() + 1 == count {
            arguments.push(Vec::new());
        }
        (arguments.len() == count.max(1)).then_some(arguments)
    }

    /// `body` with the arguments in place of the parameters, and with `#` and `##` carried out. Also says
    /// whether a space came before an empty argument at its end.
    fn substitute(
        &mut self,
        definition: &Definition,
        body: &[Token],
        arguments: &[Vec<Token>],
        nesting: usize,
    ) -> Option<(Vec<Token>, bool)> {
        let (mut body, mut output) = (body.iter().cloned().peekable(), Vec::<Token>::new());
        let mut expanded = vec![None; arguments.len()];
        let (mut pastes, mut left_is_empty, mut owes_space) = (false, false, false);
        while let Some(token) = body.next() {
            if token.kind == Kind::Paste {
                pastes = true;
                continue;
            }
            let parameter = definition.parameter(&token);
            let mut part = if token.kind == Kind::Hash && definition.has_parameters() {
                vec![stringify(&arguments[definition.parameter(&body.next()?)?])]
            } else if token.is("__VA_OPT__") && definition.is_variadic && nesting < NESTING {
                let optional = until_closing_bracket(&mut body.by_ref().skip(1))?;
                self.spend(optional.len())?;
                let is_wanted = !self.expand(arguments.last()?.clone(), nesting + 1)?.is_empty();
                self.substitute(definition, if is_wanted { &optional } else { &[] }, arguments, nesting + 1)?
                    .0
            } else if let Some(index) = parameter {
                if pastes || body.peek().is_some_and(|next| next.kind == Kind::Paste) {
                    arguments[index].clone()
                } else {
                    if expanded[index].is_none() {
                        expanded[index] = Some(self.expand(arguments[index].clone(), nesting + 1)?);
                    }
                    expanded[index].clone()?
                }
            } else {
                vec![token.clone()]
            };
            self.spend(
                1 + arguments.len() / 16 + part.iter().map(|token| 1 + token.text.len() / 16).sum::<usize>(),
            )?;

            owes_space |= token.follows_space && !pastes;
            let is_empty = part.is_empty();
            let is_rest = definition.is_variadic && parameter == Some(arguments.len() - 1);
            if pastes && is_rest && output.last().is_some_and(|last| last.is(",")) {
                // In GNU C, `, ## __VA_ARGS__` pastes nothing, and drops the comma if no argument follows.
                output.truncate(output.len() - usize::from(is_empty));
            } else if pastes && !left_is_empty && !is_empty {
                let left = output.pop()?;
                let text = [&*left.text, &*part[0].text].concat();
                self.spend(text.len() / 16)?;
                let kind = if let [only] = &tokens(&text)[..] { only.kind } else { Kind::Other };
                part[0] = Token { is_pasted: true, ..Token::new(kind, &text, left.follows_space) };
            } else if let Some(first) = part.first_mut() {
                first.follows_space = std::mem::take(&mut owes_space);
            }
            left_is_empty = is_empty && (left_is_empty || !pastes);
            pastes = false;
            output.append(&mut part);
        }
        Some((output, owes_space))
    }

    fn spend(&mut self, steps: usize) -> Option<()> {
        *self.steps = self.steps.saturating_sub(steps);
        (*self.steps > 0).then_some(())
    }
}

/// The `#` operator.
pub fn stringify(tokens: &[Token]) -> Token {
    let mut text = vec![b'"'];
    for (index, token) in tokens.iter().enumerate() {
        text.extend((token.follows_space && index > 0).then_some(b' '));
        for &byte in &*token.text {
            text.extend((token.kind == Kind::Literal && b"\"\\".contains(&byte)).then_some(b'\\'));
            text.push(byte);
        }
    }
    text.push(b'"');
    Token::new(Kind::Literal, &text, false)
}

/// The name of the stub that the compiler opens for an expanded operand, which is in brackets.
pub fn stub_name(operand: &[Token]) -> Vec<u8> {
    let quoted = stringify(operand).text;
    quoted[1..quoted.len() - 1].to_vec()
}

/// The name that expanded tokens begin with, in its quotes or angle brackets, and the tokens after it.
pub fn header_name(tokens: &[Token]) -> Option<(Vec<u8>, &[Token])> {
    let first = tokens.first()?;
    if first.kind == Kind::Literal && first.text[0] == b'"' {
        return Some((first.text.to_vec(), &tokens[1..]));
    }
    let end = tokens.iter().position(|token| token.is(">")).filter(|_| first.is("<"))?;
    Some((super::lexer::spell(&tokens[..=end]), &tokens[end + 1..]))
}
