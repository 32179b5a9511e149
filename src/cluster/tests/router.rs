//! Does the API server's part in the simulation: it evaluates the stored registration's CEL for a write of a Lease.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::webhook::registration::FailurePolicy;

#[derive(Default)]
pub struct Router {
    compiled: HashMap<String, cel::Program>,
}

impl Router {
    /// The failure policy of the webhook that gets the write, or `None` if the guard is not called.
    pub fn route_lease(
        &mut self,
        registration: &Value,
        user: &str,
        old: &Value,
        new: &Value,
    ) -> Option<FailurePolicy> {
        let mut variables = cel::Context::default();
        variables.add_variable("request", json!({"userInfo": {"username": user}})).unwrap();
        variables.add_variable("oldObject", old).unwrap();
        variables.add_variable("object", new).unwrap();

        let mut matched = Vec::new();
        for webhook in registration["webhooks"].as_array().unwrap() {
            if webhook["rules"][0]["resources"] != json!(["leases"]) {
                continue;
            }
            let source = webhook["matchConditions"][0]["expression"].as_str().unwrap();
            let compile = || cel::Env::stdlib().compile(source).unwrap();
            let program = self.compiled.entry(source.to_owned()).or_insert_with(compile);
            if program.execute(&variables).unwrap() == cel::Value::Bool(true) {
                matched.push(webhook["failurePolicy"].as_str().unwrap().parse().unwrap());
            }
        }
        assert!(matched.len() <= 1, "the write would be judged twice");
        matched.pop()
    }
}
