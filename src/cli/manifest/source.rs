//! Finds and reads the files that `-f` names.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{Document, document::parse_one_of_several, yaml::Allowance};

const LARGEST_MIB: u64 = 32;

/// Reads every document. `skipped` is told of each entry of a folder that is named like a manifest but is no
/// regular file, such as a pipe.
pub fn read(sources: &[PathBuf], skipped: &impl Fn(&Path)) -> Result<Vec<Document>> {
    let mut all = Vec::new();
    let mut allowance = Allowance::default();
    for source in sources {
        let mut documents = Vec::new();
        let mut name = source.display().to_string();
        ensure!(
            !name.starts_with("https://") && !name.starts_with("http://"),
            "{name}: -f does not fetch; pipe it in, as in `curl -fsSL URL | node-readiness-guard check -f -`"
        );
        if name == "-" {
            "standard input".clone_into(&mut name);
            documents = read_one(&name, Ok(io::stdin()), &mut allowance)?;
        } else {
            for path in files(source, skipped).with_context(|| name.clone())? {
                documents.extend(read_one(&path.display().to_string(), File::open(&path), &mut allowance)?);
            }
        }
        // Empty input is an error, so that a failed `helm template` in a pipe does not look like a pass.
        ensure!(
            documents.iter().any(|each| !each.is_empty()),
            "{name}: empty; it holds no Kubernetes objects"
        );
        all.extend(documents);
    }
    Ok(all)
}

fn read_one(name: &str, input: io::Result<impl Read>, allowance: &mut Allowance) -> Result<Vec<Document>> {
    let mut bytes = Vec::new();
    let length = input.and_then(|input| input.take((LARGEST_MIB << 20) + 1).read_to_end(&mut bytes));
    let length = length.with_context(|| name.to_owned())?;
    ensure!(length as u64 <= LARGEST_MIB << 20, "{name}: larger than the limit of {LARGEST_MIB} MiB");
    parse_one_of_several(name, &bytes, allowance).with_context(|| name.to_owned())
}

/// Lists the file itself, or the manifests in a folder and its subfolders, sorted by name.
fn files(path: &Path, skipped: &impl Fn(&Path)) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut entries = fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut found = Vec::new();
    for entry in entries {
        let path = entry.path();
        let extension = path.extension().unwrap_or_default();
        // A link to a folder is not followed, so there are no cycles.
        if entry.file_type()?.is_dir() {
            found.extend(files(&path, skipped)?);
        } else if ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known)) {
            // Opening a pipe would wait for a writer. A broken link is kept, and reported when it is read.
            if path.metadata().is_ok_and(|target| !target.is_file()) {
                skipped(&path);
            } else {
                found.push(path);
            }
        }
    }
    Ok(found)
}
