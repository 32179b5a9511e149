//! Does the API server's part: it finds the webhooks of a registration that a request is sent to.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use cel::extractors::This;
use regex::Regex;
use serde_json::Value;

pub struct Router {
    functions: cel::Context<'static, 'static>,
    compiled: HashMap<String, cel::Program>,
}

impl Default for Router {
    fn default() -> Self {
        let mut functions = cel::Context::default();
        functions.add_function("matches", matches).unwrap();
        Self { functions, compiled: HashMap::new() }
    }
}

/// The crate's own `matches` compiles its pattern at each call, which would take most of a test's time.
fn matches(This(text): This<Arc<String>>, pattern: Arc<String>) -> bool {
    thread_local!(static PATTERNS: RefCell<HashMap<Arc<String>, Regex>> = RefCell::default());
    PATTERNS.with_borrow_mut(|all| {
        all.entry(pattern).or_insert_with_key(|it| Regex::new(it).unwrap()).is_match(&text)
    })
}

fn has(list: &Value, wanted: &str) -> bool {
    list.as_array().is_some_and(|all| all.iter().any(|each| each == wanted || each == "*"))
}

fn selects(selector: &Value, label: impl Fn(&str) -> Option<String>) -> bool {
    selector["matchExpressions"].as_array().into_iter().flatten().all(|requirement| {
        let value = label(requirement["key"].as_str().unwrap());
        let is_listed = value.as_ref().is_some_and(|value| has(&requirement["values"], value));
        match requirement["operator"].as_str().unwrap() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            _ => value.is_none(),
        }
    })
}

/// True if the API server evaluates the webhook's condition for this request of an AdmissionReview.
pub fn is_evaluated(webhook: &Value, request: &Value) -> bool {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let resource = [text(&request["resource"]["resource"]), text(&request["subResource"])].join("/");
    let is_covered = webhook["rules"].as_array().unwrap().iter().any(|rule| {
        has(&rule["operations"], &text(&request["operation"]))
            && has(&rule["apiGroups"], &text(&request["resource"]["group"]))
            && has(&rule["resources"], resource.trim_end_matches('/'))
    });
    let is_selected = |object: &Value| {
        let label = |key: &str| object["metadata"]["labels"][key].as_str().map(str::to_owned);
        !object.is_null() && selects(&webhook["objectSelector"], label)
    };
    let namespace = request["namespace"].as_str();
    is_covered
        && (is_selected(&request["object"]) || is_selected(&request["oldObject"]))
        && namespace.is_none_or(|name| selects(&webhook["namespaceSelector"], |_| Some(name.to_owned())))
}

impl Router {
    /// The webhook that gets the request. It panics if there are several, or if a condition ends in an error.
    pub fn route<'a>(&mut self, registration: &'a Value, request: &Value) -> Option<&'a Value> {
        let mut variables = self.functions.new_inner_scope();
        let mut attributes = request.clone();
        for name in ["object", "oldObject"] {
            variables.add_variable(name, attributes[name].take()).unwrap();
        }
        variables.add_variable("request", attributes).unwrap();

        let mut matched = Vec::new();
        for webhook in
            registration["webhooks"].as_array().unwrap().iter().filter(|it| is_evaluated(it, request))
        {
            let source = webhook["matchConditions"][0]["expression"].as_str().unwrap();
            let compile = || cel::Env::stdlib().compile(source).unwrap();
            let program = self.compiled.entry(source.to_owned()).or_insert_with(compile);
            match program.execute(&variables) {
                Ok(cel::Value::Bool(is_sent)) => matched.extend(is_sent.then_some(webhook)),
                other => panic!("{} gives {other:?} for {:.2000}", webhook["name"], request.to_string()),
            }
        }
        let names: Vec<_> = matched.iter().map(|webhook| &webhook["name"]).collect();
        assert!(matched.len() <= 1, "{names:?} all get {:.2000}", request.to_string());
        matched.pop()
    }
}
