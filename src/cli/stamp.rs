//! `stamp`: adds the owner's label and the protect label to manifests.

use anyhow::Result;

use super::{Exit, diagnose::stamping, manifest::Document, options, output};
use crate::{config::Owner, rules::PROTECT};

/// Print manifests with the owner label merged into every object's own labels
#[derive(clap::Args)]
#[command(after_help = "Examples:
  node-readiness-guard stamp acme-cloud -f crds.yaml -f install.yaml | kubectl apply -f -
  kustomize build overlay | node-readiness-guard stamp acme-cloud --protect -f -")]
pub struct Stamp {
    /// The value for the owner label
    #[arg(value_parser = options::owner)]
    owner: Owner,
    /// Also label the objects as protected
    #[arg(long)]
    protect: bool,
    #[command(flatten)]
    files: options::FileFlags,
    #[command(flatten)]
    profile: options::ChosenProfiles,
}

impl Stamp {
    pub fn run(self) -> Result<Exit> {
        let profile = self.profile.one()?;
        options::refuse_placeholder(&profile, &self.owner)?;
        let mut labels = vec![(profile.owner_label.as_str(), self.owner.as_str())];
        if self.protect {
            labels.push((PROTECT, &profile.name));
        }
        let mut documents = self.files.read()?;
        // Stamp everything before printing anything, so that kubectl behind a pipe never gets half of an
        // installation.
        let stamped =
            documents.iter_mut().map(|document| document.stamped(&labels)).collect::<Result<String>>()?;
        let manifests: Vec<_> = documents.into_iter().flat_map(Document::into_manifests).collect();
        let warnings = labels.iter().flat_map(|label| stamping::broken_selectors(&manifests, *label));
        for warning in
            warnings.chain(stamping::unprotected_kinds(&profile, &manifests).filter(|_| self.protect))
        {
            output::complain("warning", &warning);
        }
        output::print(&stamped)?;
        Ok(Exit::Fine)
    }
}
