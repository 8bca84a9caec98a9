//! The advisor gate, and `--review`: a model's ledger, framing, mistakes and patch for a map.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, anyhow, bail};
use fanwave_plan::{Advice, Plan, Speed, Unit, UnitSpec, UnitType};
use serde_json::{Value, json};

use crate::map_file::Checked;
use crate::show::note;
use crate::submit::{Answer, ModelCaller, Rejection};

const OUTPUT: &str = "review.json";
/// How often a patch that does not apply is sent back.
const REPAIRS: u8 = 2;
const QUESTIONS: usize = 20;

fn questions(plan: &Plan, advice: &Advice) -> String {
    advice
        .reasons
        .iter()
        .take(QUESTIONS)
        .map(|reason| format!("\n  {}. {}", reason.sentence(plan), reason.question(plan)))
        .collect()
}

/// Refuses a map of model units that the advisor wants reviewed, so that no money is spent on it unread.
pub fn gate(checked: &Checked) -> anyhow::Result<()> {
    let plan = &checked.plan;
    if checked.require_map().is_err() || !plan.units.iter().any(Unit::is_model) {
        return Ok(());
    }
    let advice = Advice::on(plan, &checked.thresholds);
    if advice.required() {
        bail!(
            "this map needs a review; give --review, --apply-patch PATCH, or --reviewed if you have read it{}",
            questions(plan, &advice)
        );
    }
    Ok(())
}

fn schema() -> Value {
    let text = json!({"type": "string"});
    let ops = json!({"type": "array", "items": {"type": "object"}});
    let list = |properties: Value, required: &[&str]| json!({"type": "array", "items": {"type": "object", "properties": properties, "required": required}});
    let entry = json!({"id": text, "input": text, "output": text, "verifier": text, "atomic": {"type": "boolean"}, "why": text});
    json!({
        "type": "object",
        "properties": {
            "granularity": {"type": "object", "properties": {"ledger": list(entry, &["id", "atomic"])}, "required": ["ledger"]},
            "reframe": text,
            "mistakes": list(json!({"id": text, "kind": text, "detail": text, "fixed_by": text}), &["detail"]),
            "patch": {"type": "object", "properties": {"split": ops, "cut_edges": ops, "retier": ops, "dispatch": ops, "needs": ops}},
        },
        "required": ["granularity", "reframe", "mistakes", "patch"],
        "additionalProperties": false,
    })
}

/// The map with the reviewer's patch, which applies whole or not at all.
pub async fn review(caller: &mut ModelCaller<'_>, checked: Checked) -> anyhow::Result<Checked> {
    checked.require_map()?;
    let asked = questions(&checked.plan, &Advice::on(&checked.plan, &checked.thresholds));
    let unit = UnitSpec {
        id: Some("review".into()),
        unit_type: Some(UnitType::Review),
        speed: Some(Speed::Frontier),
        prompt: Some(format!("{}{asked}", include_str!("review.md"))),
        outputs: Some(vec![OUTPUT.into()]),
        schemas: Some([(OUTPUT.to_owned(), schema())].into()),
        ..UnitSpec::default()
    };
    let files = [("map.json", checked.map.text())];
    caller.ask_with_repairs("a review", unit, &files, REPAIRS, |answer| apply(answer, &checked)).await
}

fn apply(answer: Answer, checked: &Checked) -> anyhow::Result<Result<Checked, Rejection>> {
    let review = answer.into_text().context("the review failed")?;
    match checked.patched(&review, Path::new("")) {
        Ok(patched) => {
            note(describe(&serde_json::from_str(&review)?)?.trim_end());
            Ok(Ok(patched))
        }
        Err(error) => Ok(Err(Rejection {
            feedback: format!(
                "\n\nAn earlier review was:\n\n{review}\n\nIts patch does not apply. Mend that:\n\n{error}"
            ),
            error: anyhow!("the reviewer's patch does not apply, so none of it was:\n{error}"),
        })),
    }
}

fn describe(review: &Value) -> Result<String, std::fmt::Error> {
    let mut out = String::new();
    let text = |value: &Value| value.as_str().unwrap_or("?").to_owned();
    let list = |value: &'_ Value| value.as_array().cloned().unwrap_or_default();
    for entry in list(&review["granularity"]["ledger"]) {
        let verdict = if entry["atomic"] == true {
            "is one piece".to_owned()
        } else {
            format!("is more than one piece: {}", text(&entry["why"]))
        };
        writeln!(out, "Ledger: {} {verdict}", text(&entry["id"]))?;
    }
    writeln!(out, "Framing: {}", text(&review["reframe"]))?;
    list(&review["mistakes"]).iter().try_for_each(|mistake| writeln!(out, "Mistake: {}", text(&mistake["detail"])))?;
    for (op, entries) in review["patch"].as_object().into_iter().flatten() {
        list(entries).iter().try_for_each(|entry| writeln!(out, "Patch: {op} {entry}"))?;
    }
    Ok(out)
}
