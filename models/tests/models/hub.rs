//! Downloads.

use std::{
    fs,
    sync::{Arc, Mutex, MutexGuard},
    thread,
};

use qwen_run_models::synthetic::{self, Shape};
use qwen_run_models::{Fetch, Model, Progress, Result, Stores};
use tempfile::TempDir;

use crate::{
    common::{assert_refused, safetensors_folder, stores, tiny},
    mock_hub::{self, Fault, REPO, State},
};

const FILE: &str = "Model-Q4_K_M.gguf";

struct Setting {
    root: TempDir,
    stores: Stores,
    state: Arc<Mutex<State>>,
    model: Vec<u8>,
}

impl Setting {
    fn new(faults: &[Fault]) -> Self {
        let (root, path) = tiny();
        let model = fs::read(path).unwrap();
        let decoys = ["Model-UD-Q4_K_M.gguf", "../Q4_K_M.gguf", "Model-Q8_0.gguf"].map(|name| (name.into(), vec![0]));
        let files = decoys.into_iter().chain([(FILE.into(), model.clone())]).collect();
        let state = Arc::new(Mutex::new(State { files, faults: faults.to_vec().into(), ..State::default() }));
        let endpoint = Some(mock_hub::serve(state.clone()));
        Self { stores: Stores { endpoint, token: Some("made-up".into()), ..stores(root.path()) }, root, state, model }
    }

    fn hub(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Gives the notes that the user was shown.
    fn pull(&self) -> Result<Vec<String>> {
        let notes = Mutex::new(Vec::new());
        let progress = |it: Progress| notes.lock().unwrap().extend((it.total == 0).then_some(it.what));
        let path = self.stores.locate("owner/model", &Fetch { offline: false, progress: Some(&progress) })?.path;
        assert!(path.starts_with(self.root.path().join("hub/models--Owner--Model/snapshots")) && path.ends_with(FILE));
        assert!(fs::read(path).unwrap() == self.model);
        Ok(notes.into_inner().unwrap())
    }

    fn assert_nothing_installed(&self) {
        assert_eq!(self.stores.installed(), []);
        assert_refused(self.stores.locate(REPO, &Fetch { offline: true, progress: None }), "offline");
    }
}

#[test]
fn a_model_is_downloaded_once_and_the_token_stays_with_the_hub() {
    let setting = Setting::new(&[]);
    setting.assert_nothing_installed();
    thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(|| setting.pull().unwrap()))));
    setting.hub().listing_faults = [Fault::Status(404)].into();
    setting.pull().unwrap();
    let hub = setting.hub();
    assert_eq!(hub.transfers, [0]);
    assert!(!hub.token_hosts.is_empty() && hub.token_hosts.iter().all(|host| host.starts_with("127.0.0.1")));
}

#[test]
fn an_interrupted_download_resumes_in_this_run_or_the_next() {
    let setting = Setting::new(&[Fault::CutAfter(1000), Fault::CutAfter(0), Fault::Status(503), Fault::CutAfter(0)]);
    assert!(!assert_refused(setting.pull(), "stopped at 1000 of").is_input());
    setting.assert_nothing_installed();
    setting.hub().faults = [Fault::CutAfter(500)].into();
    setting.pull().unwrap();
    assert_eq!(setting.hub().transfers, [0, 1000, 1000, 1000, 1000, 1500]);

    for second in [Fault::IgnoreRange, Fault::Status(416)] {
        Setting::new(&[Fault::CutAfter(1000), second]).pull().unwrap();
    }
}

#[test]
fn a_bad_reply_is_never_taken_for_a_model() {
    let cases = [(Fault::FlipByte, "corrupt"), (Fault::Html, "20 bytes were sent"), (Fault::Status(403), "HTTP 403")];
    for (fault, words) in cases {
        let setting = Setting::new(&[fault]);
        assert!(!assert_refused(setting.pull(), words).is_input());
        setting.assert_nothing_installed();
        setting.pull().unwrap();
    }
}

#[test]
fn a_refusal_names_the_repository_and_the_reason() {
    let setting = Setting::new(&[]);
    assert_refused(setting.stores.locate("Owner/Model:Q6_K", &Fetch::default()), "one of Q4_K_M, Q8_0");
    for (faults, words) in [
        (&[Fault::Status(401); 2][..], "the token has expired"),
        (&[Fault::Saying(403, "X-Error-Code: GatedRepo")], "gated"),
        (&[Fault::Saying(403, "X-Error-Message: Not from here")], "403 (Not from here); a firewall"),
        (&[Fault::Status(404)], "not found"),
        (&[Fault::Status(502); 3], "HTTP 502"),
        (&[Fault::Saying(429, "Retry-After: 3600")], "try again in 3600 s"),
        (&[Fault::Html], "not a hub's listing"),
    ] {
        setting.hub().listing_faults = faults.to_vec().into();
        let error = assert_refused(setting.pull(), words);
        assert!(["owner/model", "127.0.0.1:"].iter().all(|name| error.to_string().contains(name)), "{error}");
        assert_eq!(error.is_not_found(), matches!(faults, [Fault::Status(404)]));
    }
    setting.hub().listing_faults = [Fault::Status(401)].into();
    assert_refused(Stores { token: None, ..setting.stores }.locate(REPO, &Fetch::default()), "does not exist");
}

#[test]
fn a_refusal_of_the_files_host_names_that_host() {
    for status in [401, 403, 404] {
        let error = assert_refused(Setting::new(&[Fault::Status(status)]).pull(), "firewall");
        let message = error.to_string();
        assert!(message.contains("localhost:") && !message.contains("gated") && !error.is_not_found(), "{message}");
    }
}

#[test]
fn an_expired_token_does_not_block_a_public_model() {
    let setting = Setting::new(&[]);
    setting.hub().refuses_tokens = true;
    assert!(matches!(&setting.pull().unwrap()[..], [note] if note.contains("refused the Hugging Face token")));
    assert_eq!(setting.hub().token_hosts.len(), 1);
}

#[test]
fn a_rate_limit_is_waited_out_in_sight() {
    let limit = Fault::Saying(429, "RateLimit: \"api\";r=0;t=0");
    let setting = Setting::new(&[limit, limit, limit, Fault::Saying(503, "Retry-After: 1")]);
    setting.hub().listing_faults = [Fault::Status(502), limit, Fault::CutAfter(5)].into();
    let start = std::time::Instant::now();
    let notes = setting.pull().unwrap();
    assert!(start.elapsed().as_secs() >= 6);
    let waits: Vec<_> = notes.iter().map(|note| note.split_once("waiting ").unwrap().1).collect();
    assert_eq!(waits, ["1 s", "1 s", "1 s", "1 s", "2 s"]);
    assert!(notes[0].starts_with("127.0.0.1:") && notes[1].starts_with("localhost:"), "{notes:?}");
}

#[test]
fn every_page_of_a_listing_is_read() {
    let setting = Setting::new(&[]);
    setting.hub().page = Some(0);
    assert_refused(setting.pull(), "over 100 pages");
    setting.hub().page = Some(1);
    setting.pull().unwrap();
}

#[test]
fn a_sharded_repository_is_downloaded_and_converted() {
    let (setting, source) = (Setting::new(&[]), tempfile::tempdir().unwrap());
    safetensors_folder(source.path(), "llama");
    let files = fs::read_dir(source.path()).unwrap().flatten();
    setting.hub().files =
        files.map(|file| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap())).collect();
    let located = setting.stores.locate("Owner/Model:q8_0", &Fetch::default()).unwrap();
    assert_eq!(Model::open(&located.path).unwrap().summary().quantization, "Q8_0");
    let names: Vec<_> = setting.stores.installed().into_iter().map(|model| model.name).collect();
    assert_eq!(names, ["Owner/Model", "Owner/Model:Q8_0"]);
}

#[test]
fn an_embedding_model_comes_with_its_pooling() {
    let (setting, source) = (Setting::new(&[]), tempfile::tempdir().unwrap());
    safetensors_folder(source.path(), "qwen3");
    let files = fs::read_dir(source.path()).unwrap().flatten();
    let files = files.map(|file| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap()));
    let pooling = ("1_Pooling/config.json".into(), br#"{"pooling_mode_lasttoken": true}"#.to_vec());
    setting.hub().files = files.chain([pooling]).collect();
    let located = setting.stores.locate(REPO, &Fetch::default()).unwrap();
    assert_eq!(Model::open(&located.path).unwrap().config().purpose, qwen_run_models::Purpose::Embedding);
}

#[test]
fn every_part_of_a_split_model_is_fetched_and_a_missing_one_is_named() {
    for folder in ["", "Q6_K/"] {
        let setting = Setting::new(&[]);
        setting.hub().page = Some(2);
        let names = [1, 2, 3].map(|number| format!("Model-Q6_K-0000{number}-of-00003.gguf"));
        let contents = [setting.model.clone(), vec![2; 300], vec![3; 400]];
        let offer =
            |part: usize| setting.hub().files.insert(format!("{folder}{}", names[part]), contents[part].clone());
        let decoys = ["mmproj-Q6_K.gguf", "Model-UD-Q6_K.gguf", "draft/M-Q6_K.gguf", "a/../M-Q6_K-00001-of-00001.gguf"];
        setting.hub().files.extend(decoys.map(|name| (name.into(), vec![0])));
        let locate =
            |tag: &str, offline| setting.stores.locate(&format!("{REPO}:{tag}"), &Fetch { offline, progress: None });

        offer(0);
        offer(2);
        assert_refused(locate("q6_k", false), &names[1]);
        assert_refused(locate("q2_k", false), "one of Q4_K_M, Q6_K, Q8_0");
        assert_eq!(setting.hub().transfers, [0; 0]);

        offer(1);
        let first = locate("q6_k", false).unwrap().path;
        assert!(first.ends_with(format!("{folder}{}", names[0])));
        assert!(names.each_ref().map(|name| fs::read(first.with_file_name(name)).unwrap()) == contents);
        let installed = setting.stores.installed();
        let installed: Vec<_> = installed.iter().map(|model| (&*model.name, &model.path, model.size)).collect();
        assert_eq!(installed, [("Owner/Model:Q6_K", &first, setting.model.len() as u64 + 700)]);
        assert_eq!(locate(&names[1], true).unwrap().path, first);
        assert_eq!(setting.stores.locate(first.to_str().unwrap(), &Fetch::default()).unwrap().name, "Model-Q6_K");

        fs::remove_file(first.with_file_name(&names[2]).canonicalize().unwrap()).unwrap();
        assert!(assert_refused(locate("q6_k", true), &names[2]).is_not_found());
        assert_eq!(setting.stores.installed(), []);
        assert_eq!(locate("q6_k", false).unwrap().path, first);
        assert_eq!(setting.hub().transfers, [0; 4]);
    }
}

#[test]
fn only_what_was_downloaded_here_is_removed() {
    let setting = Setting::new(&[]);
    setting.pull().unwrap();
    assert_eq!(setting.stores.remove("owner/model").unwrap().bytes, setting.model.len() as u64);
    setting.assert_nothing_installed();
    assert!(!setting.root.path().join("hub/models--Owner--Model").exists());
    assert_refused(setting.stores.remove("owner/model"), "not on this machine");

    // Another program has fetched the file anew.
    setting.pull().unwrap();
    let path = setting.stores.locate(REPO, &Fetch::default()).unwrap().path;
    fs::File::options().write(true).open(&path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_refused(setting.stores.remove(REPO), "no record");
    assert_refused(setting.stores.remove(path.to_str().unwrap()), "yourself");
    assert!(path.exists());
}

#[test]
fn a_download_goes_with_its_last_conversion_and_a_users_folder_stays() {
    let (setting, source) = (Setting::new(&[]), tempfile::tempdir().unwrap());
    safetensors_folder(source.path(), "llama");
    fs::write(source.path().join("generation_config.json"), r#"{"temperature": 0.5}"#).unwrap();
    let files = || fs::read_dir(source.path()).unwrap().flatten();
    setting.hub().files =
        files().map(|file| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap())).collect();
    let names = [source.path().to_str().unwrap(), "Owner/Model:q8_0", "Owner/Model"];
    let paths = names.map(|name| setting.stores.locate(name, &Fetch::default()).unwrap().path);
    assert_eq!(setting.stores.locate(REPO, &Fetch::default()).unwrap().sampling.temperature, Some(0.5));
    for (index, name) in names.iter().enumerate() {
        assert_eq!(setting.stores.remove(name).unwrap().kept.is_some(), index < 2);
        assert_eq!(paths.each_ref().map(|path| path.exists()), [0, 1, 2].map(|other| other > index));
    }
    assert!(!setting.root.path().join("hub/models--Owner--Model").exists());
    assert_eq!(files().count(), setting.hub().files.len());
}

#[test]
fn a_tower_is_downloaded_only_when_it_is_asked_for() {
    let setting = Setting::new(&[]);
    let path = setting.root.path().join("seer.gguf");
    synthetic::random_seeing(&path, &Shape::TINY_HYBRID).unwrap();
    let tower = fs::read(path.with_file_name("mmproj-seer.gguf")).unwrap();
    let files = [(FILE, fs::read(&path).unwrap()), ("mmproj-F16.gguf", tower.clone()), ("mmproj-F32.gguf", vec![0])];
    setting.hub().files = files.map(|(name, bytes)| (name.into(), bytes)).into();
    let located = setting.stores.locate(REPO, &Fetch::default()).unwrap();
    let model = Model::open(&located.path).unwrap();
    let find = |offline| setting.stores.locate_tower(&located, &model, &Fetch { offline, progress: None });
    assert_refused(find(true), "pull --vision");
    assert!(setting.hub().transfers.len() == 1 && setting.stores.may_see(&located, &model));
    assert!(fs::read(find(false).unwrap()).unwrap() == tower && find(true).is_ok());
    assert_eq!((setting.hub().transfers.len(), setting.stores.installed().len()), (2, 1));
}
