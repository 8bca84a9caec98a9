//! The layouts of store formats 1 and 2, and of protocols 1 and 2. They list a task's results by
//! position, and mark special sources by keys that no file can have.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use fanwave_blobs::Artifact;
use fanwave_core::Part;
use fanwave_plan::{Name, Unit};
use fanwave_proto::{MARK_BYTES, Malformed, Sources, v1};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer, StrDeserializer};
use serde::de::{self, MapAccess, SeqAccess};
use serde::{Deserialize, Deserializer};

use super::{Product, Results, SubPlanResults};

/// Reads a run's sources in any format.
pub fn read_sources(json: &[u8]) -> serde_json::Result<Sources> {
    // No old table passes for a new one: it has no `files`, or has an artifact there, whose values are not artifacts.
    serde_json::from_slice(json).or_else(|error| match serde_json::from_slice::<BTreeMap<Name, Artifact>>(json) {
        Ok(table) => Ok(sources_by_key(table)),
        Err(_) => Err(error),
    })
}

fn sources_by_key(table: impl IntoIterator<Item = (Name, Artifact)>) -> Sources {
    let mut sources = Sources::default();
    for (key, artifact) in table {
        match key.as_str() {
            "\0checkout" => sources.checkout = Some(artifact.digest()),
            "\0objects" => sources.objects = Some(artifact),
            "\0folder" => sources.plan_folder = Some(artifact),
            _ => match key.strip_prefix("\0items ") {
                Some(unit) => _ = sources.item_lists.insert(unit.into(), artifact.digest()),
                None => _ = sources.files.insert(key, artifact),
            },
        }
    }
    sources
}

/// A sub-plan as its map's text.
#[derive(Clone, Deserialize)]
pub struct LegacySubPlan {
    pub map: String,
    /// The keys of its sources, in the order of its attempt's results.
    #[serde(rename = "sources")]
    keys: Vec<Name>,
}

/// Results that are told apart by their positions.
#[derive(Clone)]
pub struct Positional {
    artifacts: Vec<Artifact>,
    sub_plan: Option<LegacySubPlan>,
}

impl Positional {
    /// From a result that a worker saved before it was upgraded.
    pub fn of_message(completed: &v1::Completed) -> Result<Self, Malformed> {
        let sub_plan = completed.legacy_sub_plan.as_ref().map(|sub_plan| LegacySubPlan {
            map: sub_plan.map.clone(),
            keys: sub_plan.keys.iter().map(Name::from).collect(),
        });
        Ok(Self { artifacts: v1::Artifact::read_all(&completed.legacy_results)?, sub_plan })
    }

    /// They can be read without their unit if they are a sub-plan.
    pub fn as_sub_plan(&self) -> Option<Results> {
        let LegacySubPlan { map, keys } = self.sub_plan.clone()?;
        // The first is the map as a blob.
        let mut rest = self.artifacts.iter().copied().skip(1);
        let table: Option<Vec<_>> = keys.into_iter().map(|key| Some((key, rest.next()?))).collect();
        let changes = rest.next().map(Artifact::digest);
        Some(Results::SubPlan(Box::new(SubPlanResults { map, sources: sources_by_key(table?), changes })))
    }

    /// `None` if they are not what this part of the unit yields.
    pub fn into_results(self, unit: &Unit, part: Part) -> Option<Results> {
        if self.sub_plan.is_some() {
            return self.as_sub_plan().filter(|results| results.fits(unit, part));
        }
        let mut rest = self.artifacts.into_iter();
        let results = match part {
            Part::Whole | Part::Batch { .. } | Part::Finish => {
                let outputs = rest.by_ref().take(unit.outputs.len()).collect();
                let stdout = if unit.keeps_stdout() { Some(rest.next()?.digest()) } else { None };
                Results::Made { outputs, stdout, changes: rest.next().map(Artifact::digest) }
            }
            Part::List => {
                let items = rest.next()?.digest();
                let marks = rest.next()?.digest();
                Results::Listed { items, marks, count: (marks.size / MARK_BYTES as u64).try_into().ok()? }
            }
            Part::Join => {
                let outputs = rest.by_ref().take(unit.outputs.len()).collect();
                let stdout = rest.next()?.digest();
                Results::Joined { outputs, stdout, failed_items: rest.next()?.digest() }
            }
            Part::Judge => Results::Judged,
        };
        (rest.next().is_none() && results.fits(unit, part)).then_some(results)
    }
}

/// A product as it is read from a journal or from the cache.
pub type StoredProduct = Product<StoredResults>;

#[derive(Clone)]
pub enum StoredResults {
    Named(Option<Arc<Results>>),
    Positional(Box<Positional>),
}

impl StoredProduct {
    /// Old results that are a sub-plan can be read only with the record that came before them.
    pub fn with_sub_plan(mut self, sub_plan: Option<&LegacySubPlan>) -> Self {
        if let StoredResults::Positional(positional) = &mut self.results {
            positional.sub_plan = sub_plan.cloned();
        }
        self
    }

    /// The product of this part of the unit.
    pub fn resolve(self, unit: &Unit, part: Part) -> Product {
        let has_completed = self.key.is_some();
        self.map_results(|results| match results {
            StoredResults::Named(results) => results,
            StoredResults::Positional(old) if has_completed => old.into_results(unit, part).map(Results::shared),
            StoredResults::Positional(_) => None,
        })
    }

    /// Everything that its results name.
    pub fn artifacts(&self) -> Vec<Artifact> {
        match &self.results {
            StoredResults::Named(results) => results.iter().flat_map(|results| results.artifacts()).collect(),
            StoredResults::Positional(old) => old.artifacts.clone(),
        }
    }
}

impl<'de> Deserialize<'de> for StoredResults {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(StoredResultsVisitor)
    }
}

/// A list is the old layout. Anything else is an optional [`Results`].
struct StoredResultsVisitor;

fn named<'de, D: Deserializer<'de>>(deserializer: D) -> Result<StoredResults, D::Error> {
    Ok(StoredResults::Named(Some(Results::deserialize(deserializer)?.shared())))
}

impl<'de> de::Visitor<'de> for StoredResultsVisitor {
    type Value = StoredResults;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a task's results")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<StoredResults, A::Error> {
        let artifacts = Vec::deserialize(SeqAccessDeserializer::new(list))?;
        Ok(StoredResults::Positional(Box::new(Positional { artifacts, sub_plan: None })))
    }

    fn visit_map<A: MapAccess<'de>>(self, variant: A) -> Result<StoredResults, A::Error> {
        named(MapAccessDeserializer::new(variant))
    }

    fn visit_str<E: de::Error>(self, variant: &str) -> Result<StoredResults, E> {
        named(StrDeserializer::new(variant))
    }

    fn visit_unit<E: de::Error>(self) -> Result<StoredResults, E> {
        Ok(StoredResults::Named(None))
    }

    fn visit_none<E: de::Error>(self) -> Result<StoredResults, E> {
        self.visit_unit()
    }
}

#[cfg(test)]
mod tests {
    use fanwave_blobs::Digest;
    use fanwave_plan::{Age, check_sub_plan};
    use serde_json::json;

    use super::*;
    use crate::product::ReuseKey;

    fn blob(text: &str) -> Digest {
        Digest::of(text.as_bytes())
    }

    fn file(text: &str) -> Artifact {
        Artifact::bytes(blob(text))
    }

    fn unit_with_items() -> Unit {
        let map = json!({"units": [{"id": "u", "run": "true", "items": ["a", "b"], "outputs": ["out"]}]});
        check_sub_plan(&map.to_string(), Age::New, false).unwrap().units.remove(0)
    }

    fn old_product(results: &[Artifact]) -> StoredProduct {
        serde_json::from_value(json!({"results": results, "log": "", "items": 2, "key": ReuseKey([1; 16])})).unwrap()
    }

    #[test]
    fn results_by_position_get_their_names_and_are_stored_with_them() {
        let unit = unit_with_items();
        let marks = "m".repeat(2 * MARK_BYTES);
        let outputs: Box<[Artifact]> = [file("out")].into();
        let cases = [
            (
                Part::List,
                vec![file("ab"), file(&marks)],
                Results::Listed { items: blob("ab"), marks: blob(&marks), count: 2 },
            ),
            (
                Part::Batch { first: 0, count: 1 },
                vec![file("out"), file("said")],
                Results::Made { outputs: outputs.clone(), stdout: Some(blob("said")), changes: None },
            ),
            (
                Part::Join,
                vec![file("out"), file("said"), file("b")],
                Results::Joined { outputs, stdout: blob("said"), failed_items: blob("b") },
            ),
            (Part::Judge, Vec::new(), Results::Judged),
        ];
        for (part, old, expected) in cases {
            let product = old_product(&old).resolve(&unit, part);
            assert_eq!(product.results.as_deref(), Some(&expected));
            assert_eq!(expected.artifacts().collect::<Vec<_>>(), old);
            let stored: StoredProduct = serde_json::from_str(&serde_json::to_string(&product).unwrap()).unwrap();
            assert_eq!(stored.resolve(&unit, part), product);
        }
        assert_eq!(old_product(&[file("out")]).resolve(&unit, Part::Join).results, None);
    }

    #[test]
    fn an_old_sub_plan_is_read_with_the_keys_of_its_record() {
        let record = json!({"map": "{}", "sources": ["\0folder", "\0items u", "data"], "folder": "\0folder"});
        let record: LegacySubPlan = serde_json::from_value(record).unwrap();
        let old = [file("{}"), file("folder"), file("items"), file("data")];
        let product = old_product(&old).with_sub_plan(Some(&record)).resolve(&unit_with_items(), Part::Whole);
        let results = product.results.unwrap();
        let sources = &results.sub_plan().unwrap().sources;
        assert_eq!(sources.plan_folder, Some(file("folder")));
        assert_eq!(sources.item_lists["u"], blob("items"));
        assert_eq!(sources.files["data"], file("data"));
        assert_eq!(results.artifacts().collect::<Vec<_>>(), old[1..]);
    }

    #[test]
    fn old_sources_are_read_even_if_named_like_the_new_fields() {
        let old = json!({"\0checkout": file("c"), "\0objects": file("o"), "files": file("f"), "objects": file("mine")});
        let sources = read_sources(old.to_string().as_bytes()).unwrap();
        assert_eq!((sources.checkout, sources.objects), (Some(blob("c")), Some(file("o"))));
        assert_eq!(sources.files, [("files".into(), file("f")), ("objects".into(), file("mine"))].into());
        assert_eq!(read_sources(&serde_json::to_vec(&sources).unwrap()).unwrap(), sources);
    }
}
