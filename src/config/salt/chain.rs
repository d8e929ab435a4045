//! MiniJinja's parser bounds brackets and blocks, but not a chain such as `1 + 1 + ...`, which would overflow the stack.

use minijinja::machinery::{self, Token};
use minijinja::syntax::SyntaxConfig;

pub const LONGEST_CHAIN: usize = 200;

/// The first line with an expression, or a run of `elif`, that is over the limit.
pub fn first_too_long(source: &str) -> Option<usize> {
    // For each open bracket, the tokens of the item that is being read.
    let (mut chains, mut elifs) = (vec![0], vec![0]);
    for token in machinery::tokenize(source, false, SyntaxConfig::default()) {
        // The parser explains a mistake.
        let (token, span) = token.ok()?;
        match token {
            Token::BlockStart | Token::VariableStart => chains = vec![0],
            Token::Ident("if") if chains == [0] => elifs.push(0),
            Token::Ident("endif") if elifs.len() > 1 => drop(elifs.pop()),
            Token::Ident("elif") => *elifs.last_mut().expect("one always stays") += 1,
            Token::BracketOpen | Token::BraceOpen | Token::ParenOpen => chains.push(0),
            Token::BracketClose | Token::BraceClose | Token::ParenClose if chains.len() > 1 => drop(chains.pop()),
            _ => {}
        }
        let chain = chains.last_mut().expect("one always stays");
        *chain = if matches!(token, Token::Comma | Token::BlockStart) { 0 } else { *chain + 1 };
        if chains.iter().chain(&elifs).sum::<usize>() > LONGEST_CHAIN {
            return Some(span.start_line as usize);
        }
    }
    None
}
