//! Jinja without Salt. Each line of the output remembers the line that made it.

use std::collections::HashMap;
use std::path::Path;

use minijinja::{AutoEscape, Environment, ErrorKind, OutputSpan, OutputSpanKind, UndefinedBehavior};

use super::chain::{LONGEST_CHAIN, first_too_long};
use super::pythonic;
use crate::config::node::{Origin, lines_of};
use crate::config::text::{LARGEST_TEXT, read_lines};
use crate::error::{Error, Result};

/// Bounds time and memory: a step, or 64 bytes, costs one.
const FUEL: u64 = 10_000_000;

/// The output, and the origin of each of its lines. `no_salt` says why Salt's own renderer is not used.
pub fn expand(path: &Path, text: &str, no_salt: &str) -> Result<(String, Vec<Origin>)> {
    let (output, spans) = render(path, text).map_err(|error| explain(&error, path, no_salt))?;
    if output.len() > LARGEST_TEXT {
        return Err(lines_of(path)(1).error("the template's output is over the limit of 16 MiB"));
    }
    let origins = origins(&output, &spans, path);
    Ok((output, origins))
}

fn render(path: &Path, text: &str) -> Result<(String, Vec<OutputSpan>), minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(FUEL));
    environment.set_recursion_limit(100);
    // Its errors would quote the template.
    environment.set_debug(false);
    pythonic::install(&mut environment);
    let beside = path.to_owned();
    environment.set_loader(move |name| {
        read_lines(&sibling(&beside, name)).ok().map(|text| prepare(&beside, name, &text)).transpose()
    });
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    environment.add_template_owned(name.clone(), prepare(path, &name, &format!("{text}\n"))?)?;
    environment.get_template(&name)?.render_with_spans(())
}

fn prepare(beside: &Path, name: &str, text: &str) -> Result<String, minijinja::Error> {
    let Some(line) = first_too_long(text) else { return pythonic::rewrite(name, text) };
    let error = lines_of(&sibling(beside, name))(line)
        .error(format!("this expression is over the limit of {LONGEST_CHAIN} words and signs"))
        .hint("split it with `set`");
    Err(minijinja::Error::from(ErrorKind::SyntaxError).with_source(error))
}

pub fn sibling(path: &Path, name: &str) -> std::path::PathBuf {
    path.parent().unwrap_or(path).join(name)
}

/// For each line of the output, where its end was written.
fn origins(output: &str, spans: &[OutputSpan], path: &Path) -> Vec<Origin> {
    let (mut origins, mut files) = (Vec::new(), HashMap::new());
    for (place, span) in spans.iter().enumerate() {
        let origin_of_line = files.entry(span.name()).or_insert_with(|| lines_of(&sibling(path, span.name())));
        let step = usize::from(span.kind() == OutputSpanKind::Raw);
        let line_ends = output[span.output_range()].matches('\n').count() + usize::from(place + 1 == spans.len());
        origins.extend((0..line_ends).map(|index| origin_of_line(span.line() + index * step)));
    }
    origins
}

fn explain(error: &minijinja::Error, path: &Path, no_salt: &str) -> Error {
    let source = std::error::Error::source(error);
    if let Some(inner) = source.and_then(|source| source.downcast_ref()) {
        return explain(inner, path, no_salt);
    } else if let Some(ours) = source.and_then(|source| source.downcast_ref::<Error>()) {
        return ours.clone();
    }
    let file = error.name().map_or(path.to_owned(), |name| sibling(path, name));
    let origin = lines_of(&file)(error.line().unwrap_or(1));
    let failed = origin.error(format!("the template fails: {}", error.kind()));
    let check = match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => return origin.error("the template is over the limit of 10,000,000 steps"),
        (ErrorKind::UndefinedError, _) => "set the variable first, unless it is `salt`, `grains`, `pillar` or `opts`",
        (ErrorKind::SyntaxError, _) => "check the syntax",
        // These name a filter or the like, and never a value.
        (ErrorKind::UnknownFilter | ErrorKind::UnknownTest | ErrorKind::UnknownMethod, Some(detail)) => detail,
        (ErrorKind::TemplateNotFound, _) => "a template is looked for beside this file",
        _ => "check the values that this line works on",
    };
    failed.hint(format!("{check}. Only Salt's own renderer has all of its Jinja, and that is not used: {no_salt}"))
}
