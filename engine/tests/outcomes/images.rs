//! Images in batches, and as a source.

use serde_json::json;

use crate::common::{TestModel, picture};
use crate::files::ocr_models;
use crate::script::responder_script;

fn seer(reply: &str) -> TestModel {
    TestModel::scripted(&responder_script(&[("<|image_pad|>", reply), ("", "blind")]).seeing())
}

#[test]
fn a_record_shows_only_a_file_below_the_input_and_a_changed_one_is_noticed() {
    let model = seer("seen");
    ["in/a.bmp", "outside.bmp"].iter().for_each(|name| model.write(name, picture(64, 64, 1)));
    model.write("in/bad.bmp", "?");
    model.write("in/list.csv", "file,note\na.bmp,1\n,2\n../outside.bmp,3\nbad.bmp,4\n");
    let batch = "batch in/list.csv -o out --template {image:file}{note}?";
    model.exits(3, batch);
    assert_eq!(model.column("out", "/content")[..2], ["seen", "blind"]);
    let errors = model.column("out", "/error");
    assert!(errors[2].to_string().contains("below the input's folder") && errors[3].to_string().contains("image 1"));
    model.write("in/a.bmp", picture(64, 64, 2));
    model.refuses(batch, "record 1 differs");
}

#[test]
fn a_folder_of_pictures_needs_no_ocr_to_be_shown() {
    let model = seer("seen");
    model.write("in/a.bmp", picture(64, 64, 1));
    model.exits(0, "batch in -o out --template {image:id}What? --ocr off");
    assert_eq!(model.column("out", "/content"), ["seen"]);
}

#[test]
fn a_grounded_value_must_stand_on_the_image() {
    let Some(_) = ocr_models() else { return };
    for (yen, stands) in [(4510, true), (4511, false)] {
        let model = seer(&json!({ "yen": yen }).to_string());
        model.write("a.jpg", include_bytes!("../../examples/payments/photo.jpg"));
        model.write("s.json", json!({"properties": {"yen": {"type": "integer"}}, "required": ["yen"]}).to_string());
        let flags = ["4511?", "--image", "a.jpg", "--image-tokens", "20", "--schema", "s.json", "--ground", "--report"];
        let answer = model.run(&flags).json();
        assert_eq!(answer["content"].as_str().unwrap().contains(&yen.to_string()), stands, "{answer}");
        assert!(!stands || answer["sources"]["/yen"]["boxes"][0][0].as_f64() > Some(0.6), "{answer}");
    }
}
