//! The places where models lie, and the order in which they are tried.

use std::{
    collections::HashSet,
    env,
    path::{Path, PathBuf},
};

use super::{
    Defaults, Fetch, Installed, Located, StoreKind, TowerPlace,
    hf_cache::{self, Cached, Repo},
    name::{self, Quant, Wanted},
    ollama, parts,
};
use crate::{Error, Mix, Model, Result, convert::Folder, error::quoted, files};

/// Where models are looked for, and where downloads and conversions go.
#[derive(Clone)]
pub struct Stores {
    /// Ollama's stores.
    pub ollama: Vec<PathBuf>,
    /// The Hugging Face cache.
    pub hub_cache: PathBuf,
    /// Where GGUF files made from safetensors are kept.
    pub converted: PathBuf,
    /// The hub's address, or `None` to forbid the network.
    pub endpoint: Option<String>,
    /// The access token, which goes to the hub's own host alone.
    pub token: Option<String>,
}

impl Stores {
    /// The stores that `OLLAMA_MODELS`, `QWEN_RUN_CACHE` and the `HF_` variables name, or else the usual ones.
    pub fn from_env() -> Self {
        let home = env::home_dir().unwrap_or_default();
        let text = |name| env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let path = |name| {
            let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
            Some(path.strip_prefix("~").map_or_else(|_| path.clone(), |rest| home.join(rest)))
        };
        let caches = path("XDG_CACHE_HOME").unwrap_or_else(|| home.join(".cache"));
        let hf_home = path("HF_HOME").unwrap_or_else(|| caches.join("huggingface"));
        let usual_ollama = || vec![home.join(".ollama/models"), "/usr/share/ollama/.ollama/models".into()];
        let offline =
            text("HF_HUB_OFFLINE").is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()));
        let saved_token = || files::read_text(&path("HF_TOKEN_PATH").unwrap_or_else(|| hf_home.join("token"))).ok();
        Self {
            ollama: path("OLLAMA_MODELS").map_or_else(usual_ollama, |store| vec![store]),
            hub_cache: path("HF_HUB_CACHE").or(path("HUGGINGFACE_HUB_CACHE")).unwrap_or_else(|| hf_home.join("hub")),
            converted: path("QWEN_RUN_CACHE").unwrap_or_else(|| caches.join("qwen-run")).join("converted"),
            endpoint: (!offline).then(|| text("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into())),
            token: text("HF_TOKEN")
                .or_else(saved_token)
                .map(|token| token.trim().into())
                .filter(|token: &String| !token.is_empty()),
        }
    }

    /// Where qwen-run keeps all that it makes itself.
    pub fn cache(&self) -> &Path {
        self.converted.parent().unwrap_or(&self.converted)
    }

    /// Finds a model by the path of a GGUF file, by `FOLDER[:QUANT]`, or as [`Self::locate_named`] does.
    pub fn locate(&self, name: &str, fetch: &Fetch) -> Result<Located> {
        let path = Path::new(name);
        let (folder, tag) = name.rsplit_once(':').filter(|_| !path.exists()).unwrap_or((name, "latest"));
        let folder = Path::new(folder);
        // A folder that merely shares its name with a model, such as `qwen3`, does not hide that model.
        if folder.is_dir() && (folder == path || folder.join("config.json").exists()) {
            let mix = Quant::parse(tag).and_then(|quant| quant.mix()).ok_or_else(|| {
                Error::file(folder, format!("it converts to Q4_K_M, Q8_0 or F16, not to {}", quoted(tag)))
            })?;
            let whole = folder.canonicalize().map_err(Error::io("read", folder))?;
            let name = whole.file_name().unwrap_or_default().to_string_lossy();
            self.finish(Cached::Safetensors(Folder::open(folder)?, mix), &name, fetch)
        } else if path.exists() {
            let whole = PathBuf::from(parts::whole_name(&path.file_name().unwrap_or_default().to_string_lossy()));
            self.finish(Cached::Gguf(path.into()), &whole.file_stem().unwrap_or_default().to_string_lossy(), fetch)
        } else if path.is_absolute() || name.starts_with(['.', '~']) || (name.ends_with(".gguf") && !name.contains(':'))
        {
            Err(Error::NotFound(format!("there is no file or folder {}; check the path", quoted(name))))
        } else {
            self.locate_named(name, fetch)
        }
    }

    /// Finds a model in Ollama's store, or else in the Hugging Face cache, or else downloads it. The name is never
    /// taken for a path.
    pub fn locate_named(&self, name: &str, fetch: &Fetch) -> Result<Located> {
        if let Some(manifest) = self.ollama.iter().find_map(|store| ollama::find(store, name)) {
            return manifest.read();
        }
        let wanted = Wanted::parse(name)
            .ok_or_else(|| Error::NotFound(format!("there is no model {}; {}", quoted(name), name::advice())))?;
        let cached = match (self.cached(&wanted), &self.endpoint) {
            (Some(cached), _) => cached,
            #[cfg(feature = "hub")]
            (None, Some(endpoint)) if !fetch.offline => super::hub::Hub::new(self, endpoint, fetch).get(&wanted)?,
            _ => {
                let why = why_no_download(fetch);
                let remedy = "pull it first, or name a local file";
                let lack = match self.repos(&wanted).find_map(|repo| repo.missing_part(&wanted.quant)) {
                    Some(part) => format!("lacks its part {:?}", part.file_name().unwrap_or_default()),
                    None => "is not on this machine".into(),
                };
                return Err(Error::NotFound(format!("{name} {lack}, and {why}; {remedy}")));
            }
        };
        self.finish(cached, name, fetch)
    }

    /// A folder that has these files of a repository, from the Hugging Face cache or else from the hub.
    pub fn locate_files(&self, repo: &str, names: &[&str], fetch: &Fetch) -> Result<PathBuf> {
        let mut snapshots = Repo::all(&self.hub_cache).filter(|it| it.id == repo).flat_map(|it| it.snapshots());
        match (snapshots.find(|folder| names.iter().all(|name| folder.join(name).is_file())), &self.endpoint) {
            (Some(folder), _) => Ok(folder),
            #[cfg(feature = "hub")]
            (None, Some(endpoint)) if !fetch.offline => {
                super::hub::Hub::new(self, endpoint, fetch).get_files(repo, names)
            }
            _ => Err(Error::NotFound(format!("{repo} is not on this machine, and {}", why_no_download(fetch)))),
        }
    }

    /// The models that can run without a download: Ollama's, then those of the Hugging Face cache.
    pub fn installed(&self) -> Vec<Installed> {
        let mut found = Vec::new();
        for manifest in self.ollama.iter().flat_map(|store| ollama::manifests(store)) {
            let model = manifest.read().ok().and_then(|model| describe(model.name, &model.path, StoreKind::Ollama));
            found.extend(model);
        }
        for repo in Repo::all(&self.hub_cache) {
            for file in repo.snapshots().iter().flat_map(|snapshot| hf_cache::file_names(snapshot)) {
                let Some(quant) = Quant::of_file(&file) else { continue };
                let names = name::short_name(&repo.id)
                    .into_iter()
                    .chain([quant.0, parts::whole_name(&file)].map(|tag| format!("{}:{tag}", repo.id)));
                let mut free = names.filter(|name| self.ollama.iter().all(|store| ollama::find(store, name).is_none()));
                found.extend(free.find_map(|name| match self.cached(&Wanted::parse(&name)?)? {
                    Cached::Gguf(path) if path.starts_with(&repo.path) && path.ends_with(&file) => {
                        describe(name, &path, StoreKind::HuggingFace)
                    }
                    _ => None,
                }));
            }
            found.extend(Mix::ALL.into_iter().filter_map(|mix| self.convertible(&repo, mix)));
        }
        let mut seen = HashSet::new();
        found.retain(|model| seen.insert(model.name.to_lowercase()));
        found
    }

    /// A repository's safetensors: in the default mix if they are whole, and in another if that has been made.
    fn convertible(&self, repo: &Repo, mix: Mix) -> Option<Installed> {
        let Cached::Safetensors(folder, _) = repo.find(&Quant(mix.name().into()))? else { return None };
        let name = if mix == Mix::Q4KM { repo.id.clone() } else { format!("{}:{}", repo.id, mix.name()) };
        let origin = StoreKind::HuggingFace;
        describe(name.clone(), &folder.converted_path(mix, &self.converted).ok()?, origin).or_else(|| {
            Folder::check_supported(&folder.path).ok().filter(|()| mix == Mix::Q4KM)?;
            let modified = folder.path.metadata().ok()?.modified().ok()?;
            Some(Installed { name, size: folder.weight_bytes(), path: folder.path, modified, origin })
        })
    }

    fn cached(&self, wanted: &Wanted) -> Option<Cached> {
        self.repos(wanted).find_map(|repo| repo.find(&wanted.quant))
    }

    /// Those of the wanted repositories that the cache has.
    pub(super) fn repos(&self, wanted: &Wanted) -> impl Iterator<Item = Repo> {
        wanted.repos.iter().flat_map(|id| Repo::all(&self.hub_cache).filter(|repo| repo.id.eq_ignore_ascii_case(id)))
    }

    fn finish(&self, cached: Cached, name: &str, fetch: &Fetch) -> Result<Located> {
        let (sampling, tower, path) = match cached {
            Cached::Gguf(path) => {
                let repo = Repo::all(&self.hub_cache).find(|repo| path.starts_with(&repo.path));
                (Default::default(), repo.map_or(TowerPlace::Beside, |it| TowerPlace::Repository(it.id)), path)
            }
            Cached::Safetensors(folder, mix) => {
                let tower = TowerPlace::Folder(folder.path.clone());
                (folder.sampling()?, tower, folder.convert(name, mix, &self.converted, fetch)?)
            }
        };
        Ok(Located { path, name: name.into(), defaults: Defaults::default(), sampling, tower })
    }
}

pub(super) fn why_no_download(fetch: &Fetch) -> &'static str {
    if fetch.offline || cfg!(feature = "hub") { "offline mode is on" } else { "this build cannot download" }
}

/// A GGUF file, if it holds a model that can run.
fn describe(name: String, path: &Path, origin: StoreKind) -> Option<Installed> {
    Model::open(path).ok()?;
    let parts = parts::all(path.file_name()?.to_str()?);
    let size = parts.iter().map(|part| Some(path.with_file_name(part).metadata().ok()?.len())).sum::<Option<u64>>()?;
    Some(Installed { name, path: path.into(), size, modified: path.metadata().ok()?.modified().ok()?, origin })
}
