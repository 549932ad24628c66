//! The Hugging Face hub: what a repository holds, and which of its files a model needs.

use std::{fs, io::Read, path::PathBuf, sync::Arc, time::Duration};

use serde::{Deserialize, de::DeserializeOwned};
use ureq::{
    Agent, Body,
    config::RedirectAuthHeaders,
    http::Response,
    tls::{RootCerts, TlsConfig},
};

use super::{
    Fetch, Stores,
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

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// A download may take any time, but not fall silent for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_LISTING_BYTES: u64 = 16 << 20;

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
    agent: Agent,
    endpoint: &'a str,
    pub stores: &'a Stores,
    pub fetch: &'a Fetch<'a>,
}

impl<'a> Hub<'a> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds with a C compiler alone")]
    pub fn new(stores: &'a Stores, endpoint: &'a str, fetch: &'a Fetch<'a>) -> Self {
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .https_only(endpoint.starts_with("https:"))
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .user_agent(concat!("qwen-run/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_recv_response(Some(STALL_TIMEOUT))
            .timeout_per_read(Some(STALL_TIMEOUT));
        Self { agent: config.build().new_agent(), endpoint: endpoint.trim_end_matches('/'), stores, fetch }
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
        for name in convert::SETTINGS.into_iter().filter(|name| listing.entry(name).is_some()) {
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
        let Revision { id, sha } = self.json(repo, &format!("api/models/{repo}/revision/main"))?;
        if !files::is_hex(&sha, 40) {
            return Err(failed(repo, format!("the hub gave the malformed commit {}", quoted(&sha))));
        }
        let id = id.filter(|id| id.eq_ignore_ascii_case(repo)).unwrap_or_else(|| repo.into());
        let tree = format!("api/models/{id}/tree/{sha}");
        let mut listing = Listing { id, commit: sha, entries: self.json(repo, &tree)? };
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
            let mut all: Vec<Entry> = self.json(repo, &format!("{tree}?recursive=true"))?;
            all.retain(|entry| is_wanted(&entry.path));
            listing.entries.append(&mut all);
        }
        Ok(listing)
    }

    fn json<T: DeserializeOwned>(&self, repo: &str, route: &str) -> Result<T> {
        let response = self.request(route, 0).map_err(|error| self.unreachable(repo, &error))?;
        let status = response.status().as_u16();
        if status != 200 {
            return Err(refusal(repo, status));
        }
        let mut body = Vec::new();
        let read = response.into_body().into_reader().take(MAX_LISTING_BYTES).read_to_end(&mut body);
        read.map_err(|error| self.unreachable(repo, &error))?;
        serde_json::from_slice(&body)
            .map_err(|_| failed(repo, "the reply is not a hub's listing; check HF_ENDPOINT, proxies and sign-in pages"))
    }

    /// Asks for the bytes of `route` from `offset` on.
    pub fn request(&self, route: &str, offset: u64) -> Result<Response<Body>, ureq::Error> {
        let mut request = self.agent.get(format!("{}/{route}", self.endpoint));
        if let Some(token) = &self.stores.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        if offset > 0 {
            request = request.header("Range", format!("bytes={offset}-"));
        }
        request.call()
    }

    fn unreachable(&self, repo: &str, error: &dyn std::error::Error) -> Error {
        let cause = one_line(&error.to_string());
        failed(repo, format!("the hub cannot be reached ({cause}); check the network, or name a local file"))
    }
}

pub(super) fn failed(repo: &str, reason: impl Into<String>) -> Error {
    Error::Download { repo: repo.into(), reason: reason.into() }
}

pub(super) fn refusal(repo: &str, status: u16) -> Error {
    let why = match status {
        404 => {
            return Error::NotFound(format!("cannot download {repo}: it was not found (HTTP 404); {}", name::advice()));
        }
        401 => "it does not exist, or is private or gated (HTTP 401); check the name and HF_TOKEN".into(),
        403 => "access is refused (HTTP 403); if it is gated, accept its terms and set HF_TOKEN".into(),
        status => format!("the hub answered HTTP {status}; try again later"),
    };
    failed(repo, format!("{why}, or {}", name::advice()))
}
