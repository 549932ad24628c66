//! The Hugging Face hub: what a repository holds, and which of its files a model needs.

use std::{fs, path::PathBuf};

use serde::{Deserialize, de::DeserializeOwned};

use super::{
    Fetch, Stores,
    client::{Attempts, Client, Fault, MISLED, failed},
    hf_cache::Cached,
    name::{self, Quant, Wanted},
    parts,
};
use crate::{
    Error, Result,
    convert::{self, Folder},
    error::{one_line, quoted},
    files,
};

/// The hub lists 1,000 entries on a page.
const MAX_PAGE_BYTES: u64 = 16 << 20;
const MAX_PAGES: usize = 100;

#[derive(Deserialize)]
struct Revision {
    id: Option<String>,
    sha: String,
}

/// A file or a folder of a repository.
#[derive(Deserialize)]
pub(super) struct Entry {
    pub path: String,
    #[serde(default, rename = "type")]
    kind: String,
    #[serde(default)]
    pub size: u64,
    /// Git's SHA-1 of the blob.
    #[serde(default)]
    oid: String,
    pub lfs: Option<Large>,
}

#[derive(Deserialize)]
pub(super) struct Large {
    /// The SHA-256 of the content.
    oid: String,
}

impl Entry {
    /// What the content must hash to, if the listing has a hash of the right form.
    pub fn hash(&self) -> Option<&str> {
        let (hash, digits) = self.lfs.as_ref().map_or((&self.oid, 40), |large| (&large.oid, 64));
        files::is_hex(hash, digits).then_some(hash)
    }
}

/// A repository at one commit. Its id, its commit and the paths of its entries are safe to make paths and URLs of.
pub(super) struct Listing {
    pub id: String,
    pub commit: String,
    entries: Vec<Entry>,
}

impl Listing {
    pub fn folder_name(&self) -> String {
        format!("models--{}", self.id.replace('/', "--"))
    }

    fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.path == name)
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|entry| entry.path.as_str())
    }

    fn has_safetensors(&self) -> bool {
        self.entry("config.json").is_some() && self.names().any(|name| name.ends_with(".safetensors"))
    }
}

pub(super) struct Hub<'a> {
    pub client: Client<'a>,
    pub stores: &'a Stores,
    pub fetch: &'a Fetch<'a>,
}

impl<'a> Hub<'a> {
    pub fn new(stores: &'a Stores, endpoint: &'a str, fetch: &'a Fetch<'a>) -> Self {
        Self { client: Client::new(endpoint, stores.token.as_deref(), fetch), stores, fetch }
    }

    /// Downloads from the first repository that has the wanted quantization.
    pub fn get(&self, wanted: &Wanted) -> Result<Cached> {
        let mut offered = Vec::new();
        for repo in &wanted.repos {
            let listing = self.list(repo)?;
            if let Some(file) = wanted.quant.choose(listing.names()) {
                return self.store_parts(&listing, file).map(Cached::Gguf);
            }
            if listing.has_safetensors() {
                match wanted.quant.mix() {
                    Some(mix) => return Ok(Cached::Safetensors(self.store_safetensors(&listing)?, mix)),
                    None => offered.extend(crate::Mix::ALL.map(|mix| mix.name().to_owned())),
                }
            }
            offered.extend(listing.names().filter_map(Quant::of_file).map(|quant| quant.0));
        }
        offered.sort();
        offered.dedup();
        let (repos, quant) = (wanted.repos.join(" or "), &wanted.quant.0);
        Err(Error::NotFound(match offered.is_empty() {
            true => format!("there is no GGUF or safetensors model in {repos}; {}", name::advice()),
            false => format!("there is no {quant} file in {repos}; choose one of {}", one_line(&offered.join(", "))),
        }))
    }

    /// Downloads some files, and gives the folder that has them.
    pub fn get_files(&self, repo: &str, names: &[&str]) -> Result<PathBuf> {
        let listing = self.list(repo)?;
        names.iter().try_fold(PathBuf::new(), |_, name| Ok(self.store(&listing, name)?.with_file_name("")))
    }

    /// Downloads a repository's mmproj, if it has one.
    pub fn get_tower(&self, repo: &str) -> Result<Option<PathBuf>> {
        let listing = self.list(repo)?;
        super::tower::choose(listing.names()).map(|name| self.store(&listing, name)).transpose()
    }

    /// Stores the model that `file` is all or part of, and returns the path of its first file.
    fn store_parts(&self, listing: &Listing, file: &str) -> Result<PathBuf> {
        let parts = parts::all(file);
        if let Some(missing) = parts.iter().find(|part| listing.entry(part).is_none()) {
            let (id, missing) = (&listing.id, quoted(missing));
            return Err(Error::NotFound(format!("{id} lacks the part {missing}; choose another quantization")));
        }
        let first = self.store(listing, &parts[0])?;
        parts[1..].iter().try_for_each(|part| self.store(listing, part).map(drop))?;
        Ok(first)
    }

    fn store_safetensors(&self, listing: &Listing) -> Result<Folder> {
        // The weights come last: an unsupported model costs little, and a folder that has them has all the rest.
        let mut snapshot = self.store(listing, "config.json")?;
        snapshot.pop();
        Folder::check_supported(&snapshot)?;
        for name in convert::SETTINGS.into_iter().chain(convert::EXTRAS).filter(|name| listing.entry(name).is_some()) {
            self.store(listing, name)?;
        }
        for name in Folder::shard_names(&snapshot)? {
            self.store(listing, &name)?;
        }
        Folder::open(&snapshot)
    }

    /// Puts a file in the cache, and returns its path in the snapshot.
    fn store(&self, listing: &Listing, name: &str) -> Result<PathBuf> {
        let entry =
            listing.entry(name).ok_or_else(|| failed(&listing.id, format!("it has no file {}", quoted(name))))?;
        let path = self.download(listing, entry)?;
        let main = self.stores.hub_cache.join(listing.folder_name()).join("refs/main");
        if !fs::read_to_string(&main).is_ok_and(|commit| commit == listing.commit) {
            files::create_parent(&main)?;
            fs::write(&main, &listing.commit).map_err(Error::io("write", &main))?;
        }
        Ok(path)
    }

    fn list(&self, repo: &str) -> Result<Listing> {
        let (Revision { id, sha }, _) = self.json(repo, &format!("api/models/{repo}/revision/main"))?;
        if !files::is_hex(&sha, 40) {
            return Err(failed(repo, format!("the hub gave the malformed commit {}", quoted(&sha))));
        }
        let id = id.filter(|id| id.eq_ignore_ascii_case(repo)).unwrap_or_else(|| repo.into());
        let tree = format!("api/models/{id}/tree/{sha}");
        let mut listing = Listing { id, commit: sha, entries: self.entries(repo, &tree, "")? };
        listing.entries.retain(|entry| files::is_plain_name(&entry.path));
        // A split model often has a folder of its own, and so have an embedding model's settings.
        let safetensors = listing.has_safetensors();
        let may_help = |folder: &str| !safetensors || convert::SETTINGS.iter().any(|name| name.starts_with(folder));
        if listing.entries.iter().any(|entry| entry.kind == "directory" && may_help(&entry.path)) {
            let is_wanted = |path: &str| {
                path.split_once('/').is_some_and(|(folder, file)| {
                    convert::SETTINGS.contains(&path)
                        || files::is_plain_name(folder) && files::is_plain_name(file) && parts::is_part(file)
                })
            };
            let mut all = self.entries(repo, &tree, "?recursive=true")?;
            all.retain(|entry| is_wanted(&entry.path));
            listing.entries.append(&mut all);
        }
        Ok(listing)
    }

    /// Every page of a listing.
    fn entries(&self, repo: &str, tree: &str, query: &str) -> Result<Vec<Entry>> {
        let (mut entries, mut query) = (Vec::new(), query.to_owned());
        for _ in 0..MAX_PAGES {
            let (page, links): (Vec<Entry>, _) = self.json(repo, &format!("{tree}{query}"))?;
            entries.extend(page);
            match next_query(&links) {
                Some(next) => query = format!("?{next}"),
                None => return Ok(entries),
            }
        }
        Err(failed(repo, format!("its listing has over {MAX_PAGES} pages; download the file yourself, and name it")))
    }

    /// The reply, and its `Link` header.
    fn json<T: DeserializeOwned>(&self, repo: &str, route: &str) -> Result<(T, String)> {
        let attempt = || {
            let mut reply = self.client.get(repo, route, 0)?;
            let body = reply.response.body_mut().with_config().limit(MAX_PAGE_BYTES).read_to_vec();
            match serde_json::from_slice(&body.map_err(|error| Fault::broke(&reply.sender, error))?) {
                Ok(value) => Ok((value, reply.header("link").to_owned())),
                Err(_) => {
                    Err(failed(repo, format!("{} sent what is not a hub's listing; {MISLED}", reply.sender)).into())
                }
            }
        };
        let mut attempts = Attempts::default();
        loop {
            match attempt() {
                Ok(page) => return Ok(page),
                Err(Fault::Final(error)) => return Err(error),
                Err(Fault::Passing(_)) if attempts.may_go_on(false) => {}
                Err(Fault::Passing(cause)) => {
                    return Err(failed(
                        repo,
                        format!("{cause}; check the network and try again, or name a local file"),
                    ));
                }
            }
        }
    }
}

/// The query of the next page in a `Link` header. The rest of its address is not used, since a mirror passes on links
/// to the hub itself.
fn next_query(links: &str) -> Option<&str> {
    let mut links = links.split('<').filter_map(|link| link.split_once('>'));
    let (url, _) = links.find(|(_, parameters)| parameters.replace(['"', ' '], "").contains("rel=next"))?;
    Some(url.split_once('?')?.1)
}
