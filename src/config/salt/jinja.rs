//! Maps and rosters: Jinja, then YAML. Each line of the output remembers the line that made it.

use std::collections::HashMap;
use std::path::Path;

use minijinja::{AutoEscape, Environment, ErrorKind, OutputSpan, OutputSpanKind, UndefinedBehavior};

use super::chain::{LONGEST_CHAIN, first_too_long};
use super::pythonic;
use super::yaml::{self, Document};
use crate::config::node::{Origin, lines_of};
use crate::config::text::{LARGEST_TEXT, read_text};
use crate::error::{Error, Result};

/// Bounds time and memory: a step, or 64 bytes, costs one.
const FUEL: u64 = 10_000_000;

pub fn read_template(path: &Path, names_depth: usize) -> Result<Document> {
    let (text, origin_of_line) = (read_text(path)?, lines_of(path));
    let renderers = text.lines().next().and_then(|line| line.strip_prefix("#!")).map(|line| line.replace(' ', ""));
    let is_template = match renderers.as_deref() {
        None | Some("jinja|yaml" | "yaml_jinja") => ["{{", "{%", "{#"].iter().any(|mark| text.contains(mark)),
        Some("yaml") => false,
        Some(_) => return Err(origin_of_line(1).error("only the renderers jinja and yaml can be used")),
    };
    if !is_template {
        return yaml::parse(&text, &origin_of_line, names_depth);
    }
    let (output, spans) = render(path, &text).map_err(|error| explain(&error, path))?;
    if output.len() > LARGEST_TEXT {
        return Err(origin_of_line(1).error("the template's output is over the limit of 16 MiB"));
    }
    let origins = origins(&output, &spans, path);
    let origin = |line: usize| origins.get(line.saturating_sub(1)).or(origins.last()).cloned();
    yaml::parse(&output, &|line| origin(line).unwrap_or_else(|| origin_of_line(1)), names_depth)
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
        read_text(&sibling(&beside, name)).ok().map(|text| prepare(&beside, name, &text)).transpose()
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

fn sibling(path: &Path, name: &str) -> std::path::PathBuf {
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

fn explain(error: &minijinja::Error, path: &Path) -> Error {
    let source = std::error::Error::source(error);
    if let Some(inner) = source.and_then(|source| source.downcast_ref()) {
        return explain(inner, path);
    } else if let Some(ours) = source.and_then(|source| source.downcast_ref::<Error>()) {
        return ours.clone();
    }
    let file = error.name().map_or(path.to_owned(), |name| sibling(path, name));
    let origin = lines_of(&file)(error.line().unwrap_or(1));
    let failed = origin.error(format!("the template fails: {}", error.kind()));
    match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => origin.error("the template is over the limit of 10,000,000 steps"),
        (ErrorKind::UndefinedError, _) => {
            failed.hint("set the variable first; `salt`, `grains`, `pillar` and `opts` are not there")
        }
        (ErrorKind::SyntaxError, _) => {
            failed.hint("close each {{ and {%; Salt's own tags, such as import_yaml, are not there")
        }
        // These name a filter or the like, and never a value.
        (ErrorKind::UnknownFilter | ErrorKind::UnknownTest | ErrorKind::UnknownMethod, Some(detail)) => {
            failed.hint(format!("{detail}; Salt's own additions to Jinja are not there"))
        }
        (ErrorKind::UnknownFunction, _) => failed.hint("`salt` and Salt's other additions to Jinja are not there"),
        (ErrorKind::TemplateNotFound, _) => failed.hint("a template is looked for beside this file"),
        _ => failed.hint("check the values that this line works on"),
    }
}
