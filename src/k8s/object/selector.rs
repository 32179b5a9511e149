//! A label selector, in the form that `kubectl -l` takes.

use anyhow::{Result, ensure};
use kube::core::{Expression, Selector};

use super::syntax::{LABEL_VALUE_RULE, is_label_key, is_label_value};

pub fn parse(text: &str) -> Result<Selector> {
    let mut is_in_set = false;
    let requirements = text.split(|each| {
        is_in_set = (is_in_set || each == '(') && each != ')';
        each == ',' && !is_in_set
    });
    requirements.map(|each| requirement(each.trim())).collect()
}

fn requirement(text: &str) -> Result<Expression> {
    if let Some((start, set)) = text.strip_suffix(')').and_then(|rest| rest.split_once('(')) {
        let values = set.split(',').map(value).collect::<Result<_>>()?;
        return match start.split_whitespace().collect::<Vec<_>>()[..] {
            [name, "in"] => Ok(Expression::In(key(name)?, values)),
            [name, "notin"] => Ok(Expression::NotIn(key(name)?, values)),
            _ => anyhow::bail!("{text:?} is neither KEY in (VALUES) nor KEY notin (VALUES)"),
        };
    }
    Ok(if let Some((name, other)) = text.split_once("!=") {
        Expression::NotEqual(key(name)?, value(other)?)
    } else if let Some((name, wanted)) = text.split_once("==").or_else(|| text.split_once('=')) {
        Expression::Equal(key(name)?, value(wanted)?)
    } else if let Some(name) = text.strip_prefix('!') {
        Expression::DoesNotExist(key(name)?)
    } else {
        Expression::Exists(key(text)?)
    })
}

fn key(text: &str) -> Result<String> {
    ensure!(is_label_key(text.trim()), "{text:?} is not a label key");
    Ok(text.trim().to_owned())
}

fn value(text: &str) -> Result<String> {
    let text = text.trim();
    ensure!(text.is_empty() || is_label_value(text), "{text:?} is not a label value; {LABEL_VALUE_RULE}");
    Ok(text.to_owned())
}

#[cfg(test)]
mod tests {
    use kube::core::SelectorExt;

    use super::*;

    #[test]
    fn it_reads_what_kubectl_does_and_names_what_it_cannot() {
        let labels =
            [("ring", "canary"), ("a.io/b", "")].map(|(key, value)| (key.into(), value.into())).into();
        for (text, matches) in [
            ("ring=canary", true),
            (" ring == canary , a.io/b ", true),
            ("ring in (one, canary),a.io/b=,!zone,zone!=x", true),
            ("ring notin (one,canary)", false),
            ("ring!=canary", false),
            ("ring,zone", false),
        ] {
            assert_eq!(parse(text).unwrap().matches(&labels), matches, "{text}");
        }
        for (text, cause) in
            [("", "key"), ("a,", "key"), ("a: b", "key"), ("a=b c", "value"), ("a of (b)", "neither")]
        {
            assert!(parse(text).unwrap_err().to_string().contains(cause), "{text}");
        }
    }
}
