//! Two months' batches under any mix of shards, changed folders, kills, redos, merges and corrections.
//!
//! Every record ends exactly once with its own answer and its own correction, or the command refuses and changes nothing.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use qwen_run::batch::{Batch, BatchError, ReviewPage, Table, merge};
use qwen_run::{Engine, Options, Rule, Ruling};
use serde_json::json;

use crate::{files, responder, saved_by};

/// A text ends in a cue. The first run rejects the answer to one of them, and holds that to another.
const CUES: [(&str, &str); 5] =
    [("<0>", "red"), ("<1>", "blue"), ("<2>", "green"), ("<3>", "wrong"), ("<4>", "unsure")];
const MONTHS: [&str; 2] = ["jan", "feb"];
const JOURNALS: [(&str, &str); 4] = [("1", "1/2"), ("2", "2/2"), ("whole", "1/1"), ("merged", "1/1")];

/// The texts of a folder, by name. An empty one cannot be answered.
type Folder = BTreeMap<String, String>;

struct World<'a> {
    root: &'a Path,
    engine: &'a Engine,
    random: Rng,
    stores_texts: bool,
    /// Each state that a month's folder has had.
    history: [Vec<Folder>; 2],
    /// How often each step came out in each way.
    counts: &'a mut BTreeMap<(&'static str, bool), usize>,
}

/// A row of a table.
#[derive(Debug)]
struct Row {
    id: String,
    text: String,
    answer: String,
    status: String,
}

impl World<'_> {
    fn journal(&self, month: usize, journal: usize) -> PathBuf {
        self.root.join(format!("{}.{}", MONTHS[month], JOURNALS[journal].0))
    }

    /// Mostly `month`.
    fn or_other(&mut self, month: usize) -> usize {
        if self.random.u8(..5) == 0 { 1 - month } else { month }
    }

    fn text(&mut self, month: usize, name: &str) -> String {
        format!("{} {name} {} {}", MONTHS[month], self.history[month].len(), self.random.choice(CUES).unwrap().0)
    }

    fn set_folder(&mut self, month: usize, folder: Folder) {
        let path = self.root.join(MONTHS[month]);
        let _ = fs::remove_dir_all(&path);
        fs::create_dir(&path).unwrap();
        folder.iter().for_each(|(name, text)| fs::write(path.join(name), text).unwrap());
        self.history[month].push(folder);
    }

    /// Adds, removes or rewrites a file.
    fn change(&mut self, month: usize) {
        let mut folder = self.history[month].last().unwrap().clone();
        let name = format!("{}.txt", self.random.char('a'..='h'));
        match self.random.u8(..3) {
            0 => folder.remove(&name),
            _ => folder.insert(name.clone(), self.text(month, &name)),
        };
        self.set_folder(month, folder);
    }

    /// Runs a step, and sees that a refusal changes nothing.
    fn attempt<T>(&mut self, step: &'static str, work: impl FnOnce(&Self) -> Result<T, BatchError>) -> Option<T> {
        let before = files(self.root);
        let result = work(self);
        if let Err(error) = &result {
            assert!(error.is_input() && files(self.root) == before, "{step}: {error}");
        }
        *self.counts.entry((step, result.is_ok())).or_default() += 1;
        result.ok()
    }

    fn run(&mut self, month: usize) {
        let (journal, is_redo) = (self.random.usize(..JOURNALS.len()), self.random.u8(..3) == 0);
        let (path, killed_at) = (self.journal(month, journal), self.random.u64(..12));
        // A journal that has no answer yet may be given to any input.
        let has_answer = path.exists() && self.rows(&path).iter().any(|row| row.status == "valid");
        let input = if has_answer { self.or_other(month) } else { month };
        let mut options = Options::default();
        options.rules.push(Rule::fallible("first", move |answer, _| match answer {
            "wrong" if !is_redo => Ok(Ruling::Reject("no".into())),
            "unsure" if !is_redo => Ok(Ruling::Review("maybe".into())),
            _ => Ok(Ruling::Accept),
        }));
        let batch = Batch::builder(self.root.join(MONTHS[input]), &path).options(options).redo_failed(is_redo);
        let batch = batch.template("{text}".parse().unwrap()).keep("text").store_texts(self.stores_texts);
        let batch = batch.shard(JOURNALS[journal].1.parse().unwrap());

        // What a kill leaves is the files as they were at that moment, and perhaps the start of another line.
        let (own, mut left) = ([path.clone(), path.with_added_extension("redo")], None);
        let look = |so_far: &qwen_run::batch::Summary| {
            if so_far.done == killed_at {
                left = Some(own.each_ref().map(|path| fs::read(path).ok()));
            }
        };
        let step = if is_redo { "redo" } else { "run" };
        if self.attempt(step, |world| batch.open()?.run(world.engine, look)).is_none() {
            return;
        }
        assert_eq!(input, month);
        let folder = self.history[month].last().unwrap();
        assert!(
            JOURNALS[journal].1 != "1/1" || is_whole(&self.rows(&path), folder),
            "{:?} {folder:?}",
            self.rows(&path)
        );
        for (path, bytes) in own.iter().zip(left.into_iter().flatten()) {
            let torn = &b"{\"id\":\"b.txt\",\"con"[..self.random.usize(..18)];
            bytes.into_iter().for_each(|bytes| fs::write(path, [&bytes, torn].concat()).unwrap());
        }
    }

    fn merge(&mut self, month: usize) {
        let (other, second) = (self.or_other(month), self.random.choice([1, 1, 1, 2]).unwrap());
        let (shards, output) = ([self.journal(month, 0), self.journal(other, second)], self.journal(month, 3));
        if shards.iter().any(|shard| !shard.exists() || self.rows(shard).is_empty()) {
            return;
        }
        let usable =
            |rows: Vec<Row>| Vec::from_iter(rows.into_iter().filter(|it| it.status == "valid").map(|it| it.text));
        let mut answered: Vec<_> = shards.iter().flat_map(|shard| usable(self.rows(shard))).collect();
        answered.extend(output.exists().then(|| usable(self.rows(&output))).into_iter().flatten());
        let Some(merged) = self.attempt("merge", |_| merge(&shards, &output)) else { return };
        let rows = self.rows(&output);
        assert!(merged.missing > 0 || self.history[month].iter().any(|folder| is_whole(&rows, folder)), "{rows:?}");
        let kept = usable(rows);
        assert!(other == month && answered.iter().all(|text| kept.contains(text)), "{answered:?} {kept:?}");
    }

    /// Corrects a record on one journal's page, and applies that to any journal.
    fn correct(&mut self, month: usize) {
        let (other, [from, to]) = (self.or_other(month), [(); 2].map(|()| self.random.usize(..JOURNALS.len())));
        let (from, to) = (self.journal(month, from), self.journal(other, to));
        if !(from.exists() && to.exists()) {
            return;
        }
        let (page, fixes) = (self.root.join("page.html"), self.root.join("fixes.jsonl"));
        ReviewPage::new(&from).write(&page).unwrap();
        let lines = saved_by(&page, |_| json!("fixed"));
        let Some((line, seen)) = self.random.choice(lines.iter().zip(self.rows(&from)).collect::<Vec<_>>()) else {
            return;
        };
        fs::write(&fixes, line).unwrap();
        let Some(rows) = self.attempt("correct", |world| world.table(Table::new(&to).corrections(&fixes))) else {
            return assert_ne!(from, to);
        };
        let corrected: Vec<_> = rows.iter().filter(|row| row.answer == "fixed").collect();
        let is_own =
            |row: &Row| row.id == seen.id && (row.text == seen.text || seen.text.is_empty() || row.text.is_empty());
        assert!(other == month && matches!(corrected[..], [row] if is_own(row)), "{seen:?} {rows:?}");
    }

    fn rows(&self, journal: &Path) -> Vec<Row> {
        self.table(Table::new(journal)).unwrap()
    }

    /// Checks that no record is there twice, and that each answer is to its own text.
    fn table(&self, table: Table) -> Result<Vec<Row>, BatchError> {
        let folder = tempfile::tempdir().unwrap();
        table.write(folder.path().join("t.csv"))?;
        let mut reader = csv::Reader::from_path(folder.path().join("t.csv")).unwrap();
        let mut rows = Vec::<Row>::new();
        for cells in reader.deserialize::<BTreeMap<String, String>>().map(Result::unwrap) {
            let [id, text, answer, status] =
                ["id", "text", "answer", "status"].map(|name| cells.get(name).cloned().unwrap_or_default());
            let own = CUES.iter().find(|(cue, _)| text.ends_with(cue)).map(|(_, answer)| *answer);
            assert!(["", "fixed"].contains(&answer.as_str()) || own == Some(&answer), "{cells:?}");
            assert!((text.is_empty() || text.contains(&id)) && rows.iter().all(|row| row.id != id), "{cells:?}");
            rows.push(Row { id, text, answer, status });
        }
        Ok(rows)
    }
}

/// A file that could not be answered keeps its error line until a redo, even if it has been mended or removed.
fn is_whole(rows: &[Row], folder: &Folder) -> bool {
    let has_row = |name: &String| rows.iter().any(|row| row.id == *name);
    folder.keys().all(has_row) && rows.iter().all(|row| row.status == "error" || folder.get(&row.id) == Some(&row.text))
}

#[test]
fn every_record_ends_once_with_its_own_answer_or_nothing_changes() {
    let model = responder(&CUES);
    let (engine, mut counts) = (model.engine(), BTreeMap::new());
    for seed in 0..40 {
        println!("seed {seed}");
        let (root, random) = (tempfile::tempdir().unwrap(), Rng::with_seed(seed));
        let (stores_texts, history) = (seed % 2 == 0, Default::default());
        let mut world =
            World { root: root.path(), engine: &engine, random, stores_texts, history, counts: &mut counts };
        for month in 0..2 {
            let mut folder = Folder::from(["b.txt", "c.txt", "f.txt"].map(|it| (it.into(), world.text(month, it))));
            folder.insert("e.txt".into(), String::new());
            world.set_folder(month, folder);
        }
        for _ in 0..60 {
            let month = usize::from(world.random.u8(..3) == 0);
            match world.random.u8(..20) {
                0 => world.change(month),
                1..=4 => world.merge(month),
                5..=9 => world.correct(month),
                _ => world.run(month),
            }
        }
    }
    assert!(counts.len() == 8 && counts.values().all(|&count| count >= 20), "{counts:?}");
}
