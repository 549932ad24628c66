//! Joining shards.

use crate::responder;

#[test]
fn shards_join_into_the_journal_of_the_whole_and_missing_records_are_named() {
    let model = responder(&[("", "a")]);
    model.write("in.txt", "?\n".repeat(8));
    for shard in ["1", "2", "3"] {
        assert_eq!(model.batch("in.txt", shard, &["--shard", &format!("{shard}/3")]).code, 0);
    }
    let ran = model.run(&["merge", "-o", "all", "3"]);
    assert!(ran.code == 3 && ran.stderr.contains("(6): 1-2, 4-5, 7-8;"), "{ran:?}");

    assert_eq!(model.run(&["merge", "-o", "all", "3", "1", "2", "1"]).code, 0);
    assert_eq!(model.column("all", "/id"), [1, 2, 3, 4, 5, 6, 7, 8]);
    let whole = model.read("all");
    assert_eq!((model.batch("in.txt", "all", &[]).code, model.read("all")), (0, whole.clone()));

    assert_eq!(model.batch("in.txt", "seeded", &["--shard", "2/3", "--seed", "1"]).code, 0);
    for (args, cause) in
        [(["all", "1", "seeded"], "seed"), (["1", "1", "2"], "another file"), (["in.txt", "1", "2"], "not a result")]
    {
        let ran = model.run(&[&["merge", "-o"][..], &args].concat());
        assert!(ran.code == 2 && ran.stderr.contains(cause) && model.read("all") == whole, "{ran:?}");
    }
}
