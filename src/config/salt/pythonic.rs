//! What Jinja gets from Python and MiniJinja lacks: `"%02d" % n`, and lists that grow.
//!
//! Operators can't be overloaded, so each use is rewritten as a call. No line moves.

use std::sync::{Arc, Mutex, MutexGuard};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Enumerator, Object, ObjectRepr, Rest, ValueOrKwargs};
use minijinja::{Environment, Error, ErrorKind, State, Value, machinery};
use serde_json::Value as Json;

pub fn install(environment: &mut Environment<'_>) {
    environment.set_unknown_method_callback(|state, value, method, arguments| {
        if method == "format" {
            check_format_keys(value, "[", ']')?;
        }
        minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments)
    });
    environment.add_filter("format", |state: &mut State, format: &Value, arguments: Rest<ValueOrKwargs>| {
        check_format_keys(format, "%(", ')')?;
        minijinja::filters::format(state, format, arguments)
    });
    environment.add_function("_percent", percent);
    environment.add_function("_list", |items: Vec<Value>| Value::from_object(List(Mutex::new(items))));
    for name in ["json", "yaml"] {
        environment.add_filter(name, |value: Value| serde_json::to_string(&value).map_err(|_| invalid()));
    }
}

pub fn rewrite(name: &str, source: &str) -> Result<String, Error> {
    let tree = machinery::parse(source, name, SyntaxConfig::default())?;
    let mut edits = Vec::new();
    let grows = source.contains(".append") || source.contains(".extend");
    find_edits(&serde_json::to_value(tree).map_err(|_| invalid())?, source, grows, &mut edits);
    edits.sort_by_key(|(at, text)| (*at, *text != ")"));
    let (mut rewritten, mut copied) = (String::new(), 0);
    for (at, text) in edits {
        rewritten.extend([&source[copied..at], text]);
        // The comma takes the place of the operator.
        copied = at + usize::from(text == ",");
    }
    Ok(rewritten + &source[copied..])
}

/// Each node of the tree is `{"inner": [fields, span]}`, with its kind beside that.
fn find_edits(tree: &Json, source: &str, grows: bool, edits: &mut Vec<(usize, &'static str)>) {
    let offset = |node: &Json, end: &str| node["inner"][1][end].as_u64().unwrap_or_default() as usize;
    let mut wrap =
        |node, opening| edits.extend([(offset(node, "start_offset"), opening), (offset(node, "end_offset"), ")")]);
    let fields = &tree["inner"][0];
    if tree["expr"] == "BinOp" && fields["op"] == "Rem" {
        wrap(tree, "_percent(");
        let left_end = offset(&fields["left"], "end_offset");
        edits.extend(source[left_end..].find('%').map(|gap| (left_end + gap, ",")));
    } else if grows && tree["stmt"] == "Set" && fields["expr"]["expr"] == "List" {
        wrap(&fields["expr"], "_list(");
    }
    let children =
        tree.as_array().into_iter().flatten().chain(tree.as_object().into_iter().flat_map(|map| map.values()));
    children.for_each(|child| find_edits(child, source, grows, edits));
}

fn invalid() -> Error {
    ErrorKind::InvalidOperation.into()
}

/// MiniJinja panics at a key that is not ASCII.
fn check_format_keys(format: &Value, opening: &str, closing: char) -> Result<(), Error> {
    let mut keys = format.as_str().unwrap_or_default().split(closing).filter_map(|part| part.split_once(opening));
    if keys.all(|(_, key)| key.is_ascii()) { Ok(()) } else { Err(invalid()) }
}

fn percent(state: &mut State, left: Value, right: Value) -> Result<Value, Error> {
    if left.as_str().is_some() {
        let arguments = if right.is_tuple() { right.try_iter()?.collect() } else { vec![right] };
        return state.apply_filter("format", &[&[left], arguments.as_slice()].concat());
    }
    let (left, right) = left.as_i64().zip(right.as_i64()).ok_or_else(invalid)?;
    // Python's remainder has the sign of the divisor.
    let remainder = left.checked_rem_euclid(right).ok_or_else(invalid)?;
    Ok(Value::from(if right < 0 && remainder != 0 { remainder + right } else { remainder }))
}

#[derive(Debug)]
struct List(Mutex<Vec<Value>>);

impl List {
    fn items(&self) -> MutexGuard<'_, Vec<Value>> {
        self.0.lock().expect("no holder panics")
    }
}

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.items().get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.items().len())
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State<'_, '_>,
        method: &str,
        arguments: &[Value],
    ) -> Result<Value, Error> {
        let added: Vec<Value> = match (method, arguments) {
            ("append", [item]) => vec![item.clone()],
            ("extend", [items]) => items.try_iter()?.collect(),
            _ => return Err(ErrorKind::UnknownMethod.into()),
        };
        // Copies, since a list that held itself could never be printed.
        let added = added.iter().map(|item| frozen(item, state, 0)).collect::<Result<Vec<_>, _>>()?;
        self.items().extend(added);
        Ok(Value::from(()))
    }
}

fn frozen(value: &Value, state: &mut State<'_, '_>, depth: usize) -> Result<Value, Error> {
    state.consume_fuel(1)?;
    let Some(object) = value.as_object() else { return Ok(value.clone()) };
    if depth > 64 {
        return Err(invalid());
    }
    let mut copy = |item: &Value| frozen(item, state, depth + 1);
    if object.repr() == ObjectRepr::Map {
        let pairs = value.try_iter()?.map(|key| Ok((key.clone(), copy(&value.get_item(&key)?)?)));
        return Ok(Value::from_pairs(pairs.collect::<Result<Vec<_>, Error>>()?));
    }
    Ok(Value::from(value.try_iter()?.map(|item| copy(&item)).collect::<Result<Vec<_>, _>>()?))
}
