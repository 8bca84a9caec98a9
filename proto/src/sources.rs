//! What a map is sent with: by its submitter, or by the unit whose sub-plan it is.

use std::collections::BTreeMap;

use fanwave_blobs::{Artifact, Digest};
use fanwave_plan::Name;
use serde::{Deserialize, Serialize};

use crate::{Malformed, digest, v1};

/// It is stored, so its fields keep their names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sources {
    /// The files and folders that its units read, by [`fanwave_plan::Unit::source_key`].
    pub files: BTreeMap<Name, Artifact>,
    /// For a run that is bound to a repository: its [`fanwave_plan::Checkout`] as JSON.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkout: Option<Digest>,
    /// A folder with that repository's objects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objects: Option<Artifact>,
    /// For a sub-plan: the items that its map lists, by the id that it gives their unit.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub item_lists: BTreeMap<Name, Digest>,
    /// For a sub-plan: the plan folder that its map stands for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan_folder: Option<Artifact>,
}

impl Sources {
    /// Fingerprints are made from them in this order, so the order stays.
    pub fn artifacts(&self) -> impl Iterator<Item = Artifact> {
        let checkout = self.checkout.map(Artifact::bytes);
        let item_lists = self.item_lists.values().copied().map(Artifact::bytes);
        let files = self.files.values().copied();
        checkout.into_iter().chain(self.plan_folder).chain(item_lists).chain(self.objects).chain(files)
    }
}

impl From<Sources> for v1::Sources {
    fn from(sources: Sources) -> Self {
        Self {
            files: sources.files.into_iter().map(|(key, file)| (key.into(), file.into())).collect(),
            item_lists: sources.item_lists.into_iter().map(|(id, list)| (id.into(), digest::encode(list))).collect(),
            plan_folder: sources.plan_folder.map(Into::into),
        }
    }
}

impl v1::Sources {
    pub fn read(&self) -> Result<Sources, Malformed> {
        let mut sources = Sources::default();
        for (key, file) in &self.files {
            sources.files.insert(key.into(), file.read()?);
        }
        for (unit, list) in &self.item_lists {
            sources.item_lists.insert(unit.into(), digest::decode(list)?);
        }
        sources.plan_folder = self.plan_folder.as_ref().map(v1::Artifact::read).transpose()?;
        Ok(sources)
    }
}
