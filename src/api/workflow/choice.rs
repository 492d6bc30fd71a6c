//! The rules of a Choice.

use std::cmp::Ordering;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::path;
use crate::{api::common::amount, support::exact_json};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rule {
    #[serde(flatten)]
    pub test: Test,
    /// In place of a test: all of these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub and: Vec<Test>,
    /// In place of a test: any of these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub or: Vec<Test>,
    /// In place of a test: the opposite of this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not: Option<Test>,
    /// The next state.
    pub next: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Test {
    /// Selects the value that is tested. Give one test with it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub variable: String,
    /// It is this text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub string_equals: Option<String>,
    /// It is this number. Quote one that is not an integer.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "int_or_string")]
    pub numeric_equals: Option<Value>,
    /// It is a greater number.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "int_or_string")]
    pub numeric_greater_than: Option<Value>,
    /// It is a smaller number.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "int_or_string")]
    pub numeric_less_than: Option<Value>,
    /// It is this boolean.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boolean_equals: Option<bool>,
    /// Whether it is there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_present: Option<bool>,
    /// Whether it is there and null.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_null: Option<bool>,
}

fn int_or_string(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-int-or-string": true})
}

impl Rule {
    pub fn tests(&self) -> impl Iterator<Item = &Test> {
        let own = Some(&self.test).filter(|it| **it != Test::default());
        own.into_iter()
            .chain(&self.and)
            .chain(&self.or)
            .chain(&self.not)
    }

    pub fn check(&self) -> Result<(), String> {
        let forms = [
            self.test != Test::default(),
            !self.and.is_empty(),
            !self.or.is_empty(),
            self.not.is_some(),
        ];
        if !is_one(&forms) || self.next.is_empty() {
            return Err("a choice takes `next`, and one of a test, `and`, `or` and `not`".into());
        }
        self.tests().try_for_each(Test::check)
    }

    pub fn holds(&self, document: &Value) -> bool {
        let holds = |test: &Test| test.holds(document);
        match &self.not {
            Some(test) => !holds(test),
            None if self.or.is_empty() => self.tests().all(holds),
            None => self.or.iter().any(holds),
        }
    }
}

fn is_one(flags: &[bool]) -> bool {
    flags.iter().filter(|it| **it).count() == 1
}

impl Test {
    fn numeric(&self) -> Option<(Ordering, &Value)> {
        let all = [
            (Ordering::Equal, &self.numeric_equals),
            (Ordering::Greater, &self.numeric_greater_than),
            (Ordering::Less, &self.numeric_less_than),
        ];
        all.into_iter()
            .find_map(|(order, bound)| Some((order, bound.as_ref()?)))
    }

    fn check(&self) -> Result<(), String> {
        let given = [
            self.string_equals.is_some(),
            self.numeric_equals.is_some(),
            self.numeric_greater_than.is_some(),
            self.numeric_less_than.is_some(),
            self.boolean_equals.is_some(),
            self.is_present.is_some(),
            self.is_null.is_some(),
        ];
        if !is_one(&given) || self.variable.is_empty() {
            return Err("a test takes `variable` and one comparison, such as stringEquals".into());
        }
        if let Some((_, bound)) = self.numeric()
            && compare("0", bound).is_none()
        {
            return Err(format!("{bound} is not a number"));
        }
        path::check_selector("variable", &self.variable)
    }

    /// A value of another type fails every comparison.
    fn holds(&self, document: &Value) -> bool {
        let found = path::find(&self.variable, document);
        if let Some(wanted) = self.is_present {
            return found.is_some() == wanted;
        }
        if let Some(wanted) = self.is_null {
            return found.is_some_and(Value::is_null) == wanted;
        }
        let Some(found) = found else {
            return false;
        };
        if let Some((order, bound)) = self.numeric() {
            return exact_json::number(found).and_then(|it| compare(&it, bound)) == Some(order);
        }
        match &self.string_equals {
            Some(text) => exact_json::string(found) == Some(text),
            None => found.as_bool() == self.boolean_equals,
        }
    }
}

/// Integers are compared exactly. Fission's CLI writes 41.5 as the quantity `41500m`.
fn compare(number: &str, bound: &Value) -> Option<Ordering> {
    let bound = match bound {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    if let (Ok(number), Ok(bound)) = (number.parse::<i128>(), bound.parse::<i128>()) {
        return Some(number.cmp(&bound));
    }
    // In decimal, since 9 times a thousandth is not the float that is nearest to 0.009.
    let decimal = [("m", "e-3"), ("u", "e-6"), ("n", "e-9")]
        .into_iter()
        .find_map(|(unit, exponent)| Some(format!("{}{exponent}", bound.strip_suffix(unit)?)));
    let bound = amount(&Quantity(decimal.unwrap_or(bound)))?;
    number.parse::<f64>().ok()?.partial_cmp(&bound)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_test_holds_only_of_a_value_of_its_type() {
        let document = r#"{"n": 0.009, "s": "9", "no": null, "big": 18446744073709551617}"#;
        let document = exact_json::parse(document).unwrap();
        for (variable, test, expected) in [
            ("n", json!({"numericEquals": "9m"}), true),
            ("n", json!({"numericLessThan": 1}), true),
            ("s", json!({"numericGreaterThan": 1}), false),
            ("s", json!({"stringEquals": "9"}), true),
            ("s", json!({"booleanEquals": false}), false),
            (
                "big",
                json!({"numericGreaterThan": "18446744073709551616"}),
                true,
            ),
            ("no", json!({"isPresent": true}), true),
            ("no", json!({"isNull": true}), true),
            ("gone", json!({"isNull": false}), true),
            ("gone", json!({"numericLessThan": 1}), false),
        ] {
            let mut rule: Rule = serde_json::from_value(test.clone()).unwrap();
            rule.test.variable = format!("$.{variable}");
            rule.next = "next".into();
            rule.check().unwrap();
            assert_eq!(rule.holds(&document), expected, "{variable} {test}");
            rule.not = Some(std::mem::take(&mut rule.test));
            assert_eq!(rule.holds(&document), !expected, "not {variable} {test}");
        }
    }
}
